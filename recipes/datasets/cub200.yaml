# CUB-200-2011, with its splits and the box of each bird.
defaults:
  - override /reader: pattern
reader:
  image: '**/images/{label}/{name}.jpg'
  tables:
    - {path: '**/images.txt', line: '{id} {label}/{name}.jpg'}
    - {path: '**/train_test_split.txt', line: '{id} {split}'}
    - {path: '**/bounding_boxes.txt', line: '{id} {x} {y} {w} {h}'}
  values: {split: {0: test, 1: train}}
  boxes: [x, y, w, h]
  box_order: xywh
schema:
  keep: [id]  # no coordinates, so a resize needs no warning
