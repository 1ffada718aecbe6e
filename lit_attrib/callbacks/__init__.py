"""One recorder of predictions, and one thin callback per diagnostic."""
