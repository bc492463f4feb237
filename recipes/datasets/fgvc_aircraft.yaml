# FGVC-Aircraft, with the variant as the label, and the family and manufacturer.
defaults:
  - override /reader: pattern
reader:
  image: '**/images/{id}.jpg'
  tables:
    - {path: '**/images_variant_{split:train|val|test}.txt', line: '{id} {label:.+}'}
    - {path: '**/images_family_{split:train|val|test}.txt', line: '{id} {family:.+}'}
    - {path: '**/images_manufacturer_{split:train|val|test}.txt', line: '{id} {manufacturer:.+}'}
schema:
  keep: [id]  # no coordinates, so a resize needs no warning
