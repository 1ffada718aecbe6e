"""Retraining on random subsets: the plan, the fits and the workers."""
