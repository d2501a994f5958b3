"""The training step, its optimizers, and device configuration."""
