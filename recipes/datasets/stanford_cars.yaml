# Stanford Cars, with its labels from 1 and the names of the models. It needs SciPy.
defaults:
  - override /reader: pattern
reader:
  image: '**/cars_{split:train|test}/{fname}'
  tables:
    - {path: '**/cars_{split:train}_annos.mat'}
    - {path: '**/cars_{split:test}_annos_withlabels.mat'}
    - {path: '**/cars_meta.mat', index: class, index_from: 1}
  label: class
