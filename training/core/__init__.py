"""The interface of a training task, and the registry of tasks."""
