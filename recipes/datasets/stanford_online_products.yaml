# Stanford Online Products, with the product as the label, and its category.
defaults:
  - override /reader: pattern
reader:
  image: '**/{category}_final/{id}.jpg'
  tables:
    - path: '**/Ebay_{split:train|test}.txt'
      skip: 1
      line: '* {label} * {category}_final/{id}.jpg'
