"""The one adapter to anyone's module and data: logits, labels, indices and targets."""
