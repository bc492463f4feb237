# Cityscapes, with the fine masks of label ids, and the city of each image.
defaults:
  - override /reader: pattern
reader:
  image: '**/leftImg8bit/{split:train|val|test}/{city}/{id}_leftImg8bit.png'
  files: {mask: '**/gtFine/{split}/{city}/{id}_gtFine_labelIds.png'}
  masks: [mask]
