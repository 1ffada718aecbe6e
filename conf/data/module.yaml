# @package _global_
# The loaders that the model itself defines.
data: null
