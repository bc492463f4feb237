# A table with a row for each box to the Object Detection API schema.
defaults:
  - override /reader: box_table
  - override /schema: detection
