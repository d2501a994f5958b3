"""A training run: its directory, validation, checkpoints and export."""
