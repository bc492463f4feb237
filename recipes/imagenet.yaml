# ILSVRC tars or folders to the ImageNet schema, with labels from 1.
defaults:
  - override /reader: imagenet
  - override /schema: imagenet
format: jpeg
shards: {train: 1024, validation: 128}
shuffle: true
