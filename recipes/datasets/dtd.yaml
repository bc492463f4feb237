# Describable Textures, with the first of its ten partitions.
defaults:
  - override /reader: pattern
reader:
  image: '**/images/{label}/{id}.jpg'
  tables:
    - {path: '**/labels/{split:train|val|test}1.txt', line: '{label}/{id}.jpg'}
