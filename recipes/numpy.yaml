# Images in .npy or .npz arrays to PNG, under ImageNet-style keys.
defaults:
  - override /reader: numpy
format: png
