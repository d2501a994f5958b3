"""Run directories, the model hub, atomic writes and migrations."""
