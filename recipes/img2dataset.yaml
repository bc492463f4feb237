# img2dataset's numbered folders of files to ImageNet-style keys, with captions and metadata.
defaults:
  - override /reader: img2dataset
