"""Text pairs, stored on disk and read by index."""

import os
import reprlib
import tempfile
import weakref
from array import array
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from training.data.dataset import Dataset, DataSource
from training.data.formats import format_location
from training.data.splits import SKIPPED, SPLITS, TRAIN, Fingerprint, compute_key
from training.data.text_files import clean_text
from training.tasks.translate.files import Pair, read_pairs
from zoo.common.errors import InputError
from zoo.storage.directories import get_cache_directory
from zoo.tasks.translate import TextToTextRecipe


class Corpus(Dataset):
    """Stores the cleaned pairs in an anonymous temporary file. Only a few integers per pair stay in memory."""

    unit = "pairs"
    read_pairs = staticmethod(read_pairs)

    def __init__(self, recipe: TextToTextRecipe, sources: list[DataSource]) -> None:
        super().__init__(sources)
        get_cache_directory().mkdir(parents=True, exist_ok=True)
        self._file = tempfile.TemporaryFile(dir=get_cache_directory())  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._offsets = array("q", [0])
        self._line_numbers = array("q")
        self._file_starts: list[tuple[int, Path]] = []  # the index of each file's first pair, and its path
        keys = array("Q")
        given_splits = []
        origins = array("H")
        fingerprints = [Fingerprint() for _ in sources]
        pairs = (
            (origin, pair)
            for origin, data_source in enumerate(sources)
            for pair in data_source.apply_split(
                self.read_pairs(data_source.path, recipe, self.report, data_source.languages)
                if data_source.path
                else _read_in_memory_examples(data_source)
            )
        )
        for origin, pair in pairs:
            source, target = clean_text(pair.source), clean_text(pair.target)
            if not (source and target):
                if source or target:
                    self.report.record_skipped_input(
                        format_location(pair.file, pair.line), "the source or target is blank"
                    )
                continue
            if not self._file_starts or self._file_starts[-1][1] != pair.file:
                self._file_starts.append((len(keys), pair.file))
            self._offsets.append(self._offsets[-1] + self._file.write(f"{source}\t{target}".encode()))
            self._line_numbers.append(pair.line)
            keys.append(compute_key(source.casefold()))
            given_splits.append(pair.split)
            origins.append(origin)
            fingerprints[origin].add_record(f"{pair.split}\t{source}\t{target}")
        self._file.flush()
        self._keys = np.array(keys, np.uint64)
        self._splits = self.fill_splits(self._keys, given_splits, origins, fingerprints, self.get_location)

    def count_examples(self, split: str | None) -> int:
        return len(self.get_indices(split))

    def get_first_example(self) -> tuple[str, str] | None:
        return self[self.get_indices(TRAIN).min()] if self.count_examples(TRAIN) else None

    def __getitem__(self, index: int) -> tuple[str, str]:
        start = self._offsets[index]
        end = self._offsets[index + 1]
        source, target = os.pread(self._file.fileno(), end - start, start).decode().split("\t")
        return source, target

    def get_indices(self, split: str | None) -> np.ndarray:
        """The indices of a split's pairs, or of all pairs, sorted by source key so that equal sources are adjacent."""
        indices = np.flatnonzero(self._splits == SPLITS.index(split) if split else self._splits != SKIPPED)
        return indices[np.argsort(self._keys[indices], kind="stable")]

    def get_location(self, index: int) -> str:
        file = next(file for start_index, file in reversed(self._file_starts) if start_index <= index)
        return format_location(file, self._line_numbers[index])

    def get_references(self, split: str | None) -> dict[str, list[str]]:
        """Map each source of a split to all of its targets."""
        references = defaultdict(list)
        for source, target in map(self.__getitem__, self.get_indices(split)):
            references[source].append(target)
        return references


def _read_in_memory_examples(data_source: DataSource) -> Iterator[Pair]:
    for row_number, ((source, target), split, location) in enumerate(
        data_source.iterate_examples("(source, target)", 2), start=1
    ):
        if not (isinstance(source, str) and isinstance(target, str)):
            raise InputError(
                f"{location}: the source and the target must be strings, not {reprlib.repr((source, target))}."
            )
        yield Pair(source, target, split, Path("the data"), row_number)
