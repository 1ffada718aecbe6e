false_positives:
  _target_: lit_attrib.FalsePositiveWriter
  dirpath: ${output_dir}/diagnostics
  keep: 3
  every_n_epochs: 10
  per_class: 5  # or all
