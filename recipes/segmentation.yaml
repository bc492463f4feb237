# Image and mask folders to the DeepLab schema.
defaults:
  - override /reader: segmentation
  - override /schema: deeplab
