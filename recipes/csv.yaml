# A table of images and labels to ImageNet-style keys, with labels from 0.
defaults:
  - override /reader: csv
