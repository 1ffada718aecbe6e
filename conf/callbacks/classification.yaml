classification:
  _target_: lit_attrib.ClassificationMonitor
  dirpath: ${output_dir}/diagnostics
  keep: 3
  every_n_epochs: 10
