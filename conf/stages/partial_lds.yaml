# @package _global_
# The LDS from the bank as it stands, finished or not.
stages: [fit, attribute, lds]
