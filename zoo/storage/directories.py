"""The data and cache directories."""

import os
from pathlib import Path

import platformdirs


def get_data_directory() -> Path:
    """Return the directory of named datasets. It may be read-only once they are downloaded."""
    return _get_directory("ZOO_DATA", "data")


def get_cache_directory() -> Path:
    """Return the directory of features, token ids, graphs and generated data. It is safe to delete."""
    return _get_directory("ZOO_CACHE", "cache")


def _get_directory(variable: str, default: str) -> Path:
    return Path(os.environ.get(variable) or platformdirs.user_cache_path("attention-zoo") / default).expanduser()
