"""Ground truth from a bank of retrained models, and the linear datamodeling score."""
