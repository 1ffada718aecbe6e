regression:
  _target_: lit_attrib.RegressionMonitor
  dirpath: ${output_dir}/diagnostics
  max_bytes: 100000000  # for the fit's passes; the best and the last always stay
  keep: null  # or in place of that, how many of the latest passes stay
  every_n_epochs: 10
