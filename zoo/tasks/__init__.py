"""A directory for each task, with its settings, its signatures and its results in Python."""
