# MNIST or Fashion-MNIST to pixels, label and image_raw, in their original order.
defaults:
  - override /reader: mnist
  - override /schema: mnist
shuffle: false
