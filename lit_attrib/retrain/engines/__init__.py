"""The ways to train a model: a plain fit, a stack of fits, or a plain PyTorch function."""
