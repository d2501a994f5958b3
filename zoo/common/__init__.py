"""Types, errors and small utilities that every package uses."""
