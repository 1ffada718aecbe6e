confusion:
  _target_: lit_attrib.ConfusionMonitor
  dirpath: ${output_dir}/diagnostics
  keep: 3
  every_n_epochs: 10
