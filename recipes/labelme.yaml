# A folder of LabelMe's JSON files to the Object Detection API schema.
defaults:
  - override /reader: labelme
  - override /schema: detection
