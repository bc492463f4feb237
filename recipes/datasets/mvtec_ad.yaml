# MVTec AD, or one of its categories, with the defect as the label, and its mask.
defaults:
  - override /reader: pattern
reader:
  image: '**/{category:[^/]*}{:^|/}{split:train|test}/{label}/{id}.png'
  files: {mask: '**/{category:[^/]*}{:^|/}ground_truth/{label}/{id}_mask.png'}
  masks: [mask]
  binary: true
  optional: [mask]  # good parts have none
