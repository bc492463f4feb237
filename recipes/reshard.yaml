# Merge, split, shuffle, compress or salvage any TFRecords. Each record keeps its bytes.
defaults:
  - override /reader: tfrecord
check: none
