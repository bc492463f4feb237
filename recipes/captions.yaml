# Images, each with a caption in a text file beside it, to ImageNet-style keys and `caption`.
defaults:
  - override /reader: captions
