# The binary version, whose test_batch.bin is in data.root.
defaults:
  - images
