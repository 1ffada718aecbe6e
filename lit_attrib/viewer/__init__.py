"""The TensorBoard tab and report.html. They only read stored results, and never import torch."""
