"""Figures from plain arrays, and the only code that writes to TensorBoard."""
