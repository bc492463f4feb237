# Images named after their class to 64-pixel squares in x and y, half of them mirrored.
defaults:
  - override /reader: prefixed
  - override /schema: compact
transforms: [resize, mirror]
resize: {size: 64, mode: crop}
