diagnostics:
  _target_: lit_attrib.Diagnostics
  dirpath: ${output_dir}/diagnostics
  max_bytes: 100000000  # for the fit's passes; the best and the last always stay
  keep: null  # or in place of that, how many of the latest passes stay
  every_n_epochs: 10
  num_bins: 15
  per_class: 5  # or all
