# Stanford Dogs, with its splits and its labels from 1. It needs SciPy.
defaults:
  - override /reader: pattern
reader:
  image: '**/Images/{file_list:[^/]+/[^/]+}'
  tables:
    - {path: '**/{split:train|test}_list.mat'}
  label: labels
