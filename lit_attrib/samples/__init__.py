"""A user's data: which samples there are, how a loader draws them, and how to tell them from others."""
