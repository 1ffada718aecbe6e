diagnostics:
  _target_: lit_attrib.Diagnostics
  dirpath: ${output_dir}/diagnostics
  keep: 3
  every_n_epochs: 10
  num_bins: 15
  per_class: 5  # or all
