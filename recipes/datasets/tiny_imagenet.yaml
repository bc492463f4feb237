# Tiny ImageNet, with the labels of its validation images, and an unlabelled test split.
defaults:
  - override /reader: pattern
reader:
  image:
    - '**/{split:train}/{label}/images/{image}'
    - '**/{split:val|test}/images/{image}'
  tables:
    - {path: '**/{split:val}/val_annotations.txt', line: '{image} {label} *'}
