# Oxford-IIIT Pet, with its splits, breeds, species and trimaps.
# A trimap is 1 for the pet, 2 for the background and 3 for the border.
defaults:
  - override /reader: pattern
reader:
  image: '**/images/{label}_{number:\d+}.jpg'
  files: {trimap: '**/trimaps/{label}_{number:\d+}.png'}
  masks: [trimap]
  tables:
    - path: '**/annotations/{split:trainval|test}.txt'
      line: '{label}_{number:\d+} * {species} *'
      unmatched: skip  # the download has images that are in neither list
  values: {species: {1: cat, 2: dog}}
schema:
  keep: [number]  # no coordinates, so a resize needs no warning
