# Shrink ImageNet shards or folders for training at 224 pixels: shorter side 256, RGB JPEG, quality 90.
defaults:
  - override /reader: tfrecord
  - override /schema: imagenet
transforms: [resize]
resize: {size: 256}
format: jpeg
quality: 90
