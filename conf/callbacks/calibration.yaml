calibration:
  _target_: lit_attrib.CalibrationMonitor
  dirpath: ${output_dir}/diagnostics
  keep: 3
  every_n_epochs: 10
  num_bins: 15
