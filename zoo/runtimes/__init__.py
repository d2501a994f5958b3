"""Exporting a pipeline for another runtime, and checking the export."""
