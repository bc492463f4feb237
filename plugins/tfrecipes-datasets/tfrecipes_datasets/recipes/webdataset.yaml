# WebDataset tars to ImageNet-style keys. JPEGs and PNGs keep their bytes.
defaults:
  - override /reader: webdataset
