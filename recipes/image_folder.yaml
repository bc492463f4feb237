# Class folders to ImageNet-style keys, with labels from 0.
defaults:
  - override /reader: image_folder
