# A COCO annotation file to the Object Detection API schema.
defaults:
  - override /reader: coco
  - override /schema: detection
