"""A frozen encoder's output for each input, computed once and streamed from disk."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from training.common.console import track_progress
from zoo.common.batching import map_with_errors
from zoo.common.errors import InputError
from zoo.storage.directories import get_cache_directory
from zoo.storage.files import write_atomically


class CacheEntry(NamedTuple):
    digest: str  # of the input's content
    input: Any
    byte_count: int | None = None  # of its features, if known. A crash can leave a shorter file.


class FeatureCache:
    """One raw array for each input, in a directory for each `kind` of input and encoder `fingerprint`."""

    def __init__(self, kind: str, fingerprint: str) -> None:
        self.directory = get_cache_directory() / kind / fingerprint

    def get_path(self, digest: str) -> Path:
        return self.directory / digest[:2] / digest

    def fill_entries(
        self,
        batches: Iterable[list[CacheEntry]],
        compute_features: Callable[[list[Any]], Iterable[np.ndarray]],
        title: str,
        entry_count: int,
    ) -> dict[str, str]:
        """Computes and stores the missing entries. Returns, by digest, the error of each input that is invalid."""
        errors = {}
        with track_progress(title, entry_count) as advance:
            for batch in batches:
                missing = [entry for entry in batch if not self._has_entry(entry)]
                results = map_with_errors(compute_features, [entry.input for entry in missing]) if missing else []
                for entry, result in zip(missing, results, strict=True):
                    if isinstance(result, InputError):
                        errors[entry.digest] = str(result)
                    else:
                        self._write_entry(entry, result)
                advance(len(batch))
        return errors

    def read_into(self, digest: str, array: np.ndarray) -> None:
        """Fills the start of `array` with the entry's features."""
        with self.get_path(digest).open("rb", buffering=0) as file:
            file.readinto(array.data)

    def _has_entry(self, entry: CacheEntry) -> bool:
        path = self.get_path(entry.digest)
        return path.exists() and entry.byte_count in (None, path.stat().st_size)

    def _write_entry(self, entry: CacheEntry, features: np.ndarray) -> None:
        # Syncing is slow, and is needed only where the size cannot reveal a truncated file.
        with write_atomically(self.get_path(entry.digest), durable=entry.byte_count is None) as path:
            path.write_bytes(features.tobytes())
