"""The stages of a run, each a few lines of the Python API."""
