mlflow:
  _target_: lightning.pytorch.loggers.MLFlowLogger
  experiment_name: ${name}
  tracking_uri: ${oc.env:MLFLOW_TRACKING_URI,sqlite:///mlflow.db}  # the file that `mlflow ui` opens
