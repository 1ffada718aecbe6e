"""What a classifier gets wrong: slices of its errors, and one run against another."""
