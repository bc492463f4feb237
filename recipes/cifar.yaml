# CIFAR-10 or CIFAR-100 binaries to PNG, under ImageNet-style keys.
defaults:
  - override /reader: cifar
format: png
