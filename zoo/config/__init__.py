"""Recipes: their schemas, their parsing, and the registry of tasks."""
