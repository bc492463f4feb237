# CelebA, aligned, with its splits, the identity as the label, and 40 attributes of -1 or 1.
defaults:
  - override /reader: pattern
reader:
  image: '**/img_align_celeba/{id}.jpg'
  tables:
    - {path: '**/list_eval_partition.txt', line: '{id}.jpg {split}'}
    - {path: '**/identity_CelebA.txt', line: '{id}.jpg {label}'}
    - path: '**/list_attr_celeba.txt'
      skip: 2
      line: >-
        {id}.jpg {5_o_Clock_Shadow} {Arched_Eyebrows} {Attractive} {Bags_Under_Eyes} {Bald}
        {Bangs} {Big_Lips} {Big_Nose} {Black_Hair} {Blond_Hair} {Blurry} {Brown_Hair}
        {Bushy_Eyebrows} {Chubby} {Double_Chin} {Eyeglasses} {Goatee} {Gray_Hair} {Heavy_Makeup}
        {High_Cheekbones} {Male} {Mouth_Slightly_Open} {Mustache} {Narrow_Eyes} {No_Beard}
        {Oval_Face} {Pale_Skin} {Pointy_Nose} {Receding_Hairline} {Rosy_Cheeks} {Sideburns}
        {Smiling} {Straight_Hair} {Wavy_Hair} {Wearing_Earrings} {Wearing_Hat}
        {Wearing_Lipstick} {Wearing_Necklace} {Wearing_Necktie} {Young}
  values: {split: {0: train, 1: validation, 2: test}}
schema:
  keep: ['*']  # no coordinates, so a resize needs no warning
