# Food-101, with its train and test lists.
defaults:
  - override /reader: pattern
reader:
  image: '**/images/{label}/{id}.jpg'
  tables:
    - {path: '**/meta/{split:train|test}.txt', line: '{label}/{id}'}
schema:
  keep: [id]  # no coordinates, so a resize needs no warning
