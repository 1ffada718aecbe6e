labels:
  _target_: lit_attrib.LabelMonitor
  dirpath: ${output_dir}/diagnostics
  policy: drop  # or relabel, keep
