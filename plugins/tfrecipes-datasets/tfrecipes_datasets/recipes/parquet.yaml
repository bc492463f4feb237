# A Hugging Face style Parquet dataset to ImageNet-style keys. JPEGs and PNGs keep their bytes.
defaults:
  - override /reader: parquet
