# German Traffic Sign Recognition Benchmark, with the labels of its test images.
defaults:
  - override /reader: pattern
reader:
  image:
    - '**/{split:(Final_)?Training}/**/{:0*}{ClassId:\d+}/{Filename}'
    - '**/{split:Final_Test}/Images/{Filename}'
  tables:
    - {path: '**/GT-final_{split:test}.csv'}
  label: ClassId
