"""Lightning plugins, for any Trainer of either namespace."""
