defaults:
  - local

executor:
  _target_: lit_attrib.RayExecutor
  address: null  # a new local instance; or host:port, or auto
