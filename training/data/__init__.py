"""File readers, named datasets and input pipelines."""
