defaults:
  - hf
  - _self_

name: facebook/convnext-tiny-224
architecture:
  model_type: convnext
  depths: [3, 3, 9, 3]
  hidden_sizes: [96, 192, 384, 768]
