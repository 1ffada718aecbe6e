defaults:
  - hf
  - _self_

name: facebook/convnext-small-224
architecture:
  model_type: convnext
  depths: [3, 3, 27, 3]
  hidden_sizes: [96, 192, 384, 768]
