# A YOLO dataset to the Object Detection API schema.
defaults:
  - override /reader: yolo
  - override /schema: detection
