# @package _global_
# Attribution comes before retraining, so that a faulty attributor fails at once.
stages: [fit, attribute, retrain, lds]
