"""Differentiating through a whole fit, with respect to a weight on each training sample."""
