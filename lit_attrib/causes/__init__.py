"""From a mistake to the training data behind it, and to edits of that data: blame, audit, curation and their proofs."""
