stopping:
  _target_: lit_attrib.ThresholdStopping
  thresholds:
    accuracy: ${min_accuracy}
    ece: ${max_ece}
  error_level: 0.01
