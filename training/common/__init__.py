"""Console output, directories and metrics that every package uses."""
