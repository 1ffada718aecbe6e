defaults:
  - hf
  - _self_

name: facebook/convnext-base-224
architecture:
  model_type: convnext
  depths: [3, 3, 27, 3]
  hidden_sizes: [128, 256, 512, 1024]
