# @package _global_
stages: [curate]

curate:
  policy: auto  # or keep, drop, relabel, drop_doubtful
  splits: 3  # how often the data is halved
  label: null  # a sample's label, by position or key, if that is unclear
  edits: null  # a reviewed edits.csv to verify, in place of finding new edits
  runs: 5  # seeds of each retraining that verifies the edits; 0 skips that
  measure: null  # accuracy, and for a regression rmse; or worst_class, nll, f1, mae, r2, iou, dice
