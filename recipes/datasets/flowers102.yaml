# Oxford Flowers 102, with its splits and its labels from 1. It needs SciPy.
defaults:
  - override /reader: pattern
reader:
  image: '**/jpg/image_{:0*}{value:\d+}.jpg'
  tables:
    - {path: '**/imagelabels.mat', index: value, index_from: 1}
    - {path: '**/setid.mat'}  # three lists of ids, which become the columns variable and value
  label: labels
  split: variable
  values: {variable: {trnid: train, valid: validation, tstid: test}}
schema:
  keep: [value]  # no coordinates, so a resize needs no warning
