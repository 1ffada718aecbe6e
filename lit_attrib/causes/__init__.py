"""From an error to the training data behind it: blame, its proof, and what a bank says about each sample."""
