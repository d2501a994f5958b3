"""One package per task, with its readers, generated data, metrics and commands."""
