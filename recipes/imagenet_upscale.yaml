# Enlarge ImageNet shards three times, to test storage and input pipelines with large images.
defaults:
  - override /reader: tfrecord
  - override /schema: imagenet
transforms: [resize]
resize: {factor: 3, filter: bilinear}
format: jpeg
quality: 100
chroma: "444"
