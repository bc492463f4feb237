# KITTI object detection, with 2D boxes; DontCare regions are a class.
defaults:
  - override /reader: pattern
reader:
  image: '**/{split:training|testing}/image_2/{id}.png'
  tables:
    - path: '**/{split:training|testing}/label_2/{id}.txt'
      line: '{label} {truncated} {occluded} {alpha} {left} {top} {right} {bottom} *'
  boxes: [left, top, right, bottom]
