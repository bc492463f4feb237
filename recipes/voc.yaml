# A Pascal VOC folder to the Object Detection API schema.
defaults:
  - override /reader: voc
  - override /schema: detection
