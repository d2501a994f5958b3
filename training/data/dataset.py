"""A task's data, read and split. This module does not import TensorFlow, so `zoo inspect` is fast."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from training.data.report import Report
from training.data.splits import SKIPPED, SPLITS, TRAIN, Fingerprint, fill_splits, parse_split
from zoo.common.errors import InputError


class TaskFit(IntEnum):
    """How well data that a task can read suits that task. `--init hf://NAME` selects the task with the highest."""

    TOO_SMALL = 0
    UNLIKELY = 1
    POSSIBLE = 2
    LIKELY = 3
    VERIFIED = 4


class DataSource(NamedTuple):
    """A file, a directory or in-memory examples."""

    path: Path | None = None
    languages: tuple[str, ...] = ()  # the default source and target languages of a named dataset
    examples: Any = None  # a list of examples, or a dict of such lists by split
    split: str | None = None  # the default split of its examples, if the source is one split of the data
    includes_held_out_copies: bool = False  # If true, skip the held-out copy of a duplicate, not the training copy.

    def __str__(self) -> str:
        return str(self.path or "the data")

    def apply_split[R: Any](self, rows: Iterable[R]) -> Iterator[R]:
        """Assign this source's split to the `rows` that have none."""
        return (row._replace(split=row.split or self.split) if self.split else row for row in rows)

    def iterate_examples(self, expected_format: str, *lengths: int) -> Iterator[tuple[Any, str | None, str]]:
        """Yield each in-memory example with its split and location. Its length must be one of `lengths`."""
        examples_by_split = self.examples if isinstance(self.examples, Mapping) else {None: self.examples}
        for name, examples in examples_by_split.items():
            split = name and parse_split(name, "data")
            if not isinstance(examples, Iterable):
                raise InputError(f"The data must be a name, a path, or a list of examples, each {expected_format}.")
            for example_number, example in enumerate(examples, start=1):
                location = f"{name or 'the data'}, example {example_number}"
                if not isinstance(example, tuple | list) or len(example) not in lengths:
                    raise InputError(f"{location}: expected {expected_format}.")
                yield example, split, location


class Dataset(ABC):
    """The examples of one or more sources, assigned to splits. A split of `None` selects all examples."""

    unit: str  # the plural noun for an example
    fingerprint: str  # a hash of the content
    source_fingerprints: list[str]  # the fingerprint of each source
    has_splits: bool  # whether the data specifies any splits

    def __init__(self, sources: list[DataSource]) -> None:
        self.sources = sources
        self.name = " + ".join(map(str, sources))
        self.report = Report()

    @property
    def task_fit(self) -> TaskFit:
        return TaskFit.POSSIBLE

    def fill_splits(
        self,
        keys: Any,
        explicit_splits: list[str | None],
        source_indices: Any,
        fingerprints: list[Fingerprint],
        get_location: Callable[[int], str],
        strata: Any = None,
        inputs: Any = None,
    ) -> np.ndarray:
        """Set the fingerprints, and return each example's index into SPLITS, or SKIPPED.

        Args:
            keys: per example, `compute_key` of the value that must stay in one split, such as an input or a speaker.
            explicit_splits: per example, the split that the data specifies, if any.
            source_indices: per example, its index into `sources`.
            fingerprints: one per source.
            get_location: maps an example's index to its location, for messages.
            strata: per example, a class whose proportion each split preserves.
            inputs: per example, `compute_key` of its input. Defaults to `keys`.
        """
        self.require_examples(len(explicit_splits))
        self.has_splits = any(explicit_splits)
        self._set_fingerprints(fingerprints)
        keys = np.asarray(keys, np.uint64)
        splits = fill_splits(keys, explicit_splits, self._merge_split_sources(source_indices), strata)
        input_keys = keys if inputs is None else np.asarray(inputs, np.uint64)
        is_duplicate, reason = self._find_duplicates(input_keys, splits, explicit_splits)
        for index in np.flatnonzero(is_duplicate):
            self.report.record_skipped_input(get_location(int(index)), reason)
        return np.where(is_duplicate, SKIPPED, splits)

    def _set_fingerprints(self, fingerprints: list[Fingerprint]) -> None:
        self.source_fingerprints = list(map(str, fingerprints))
        combined = Fingerprint(total=sum(fingerprint.total for fingerprint in fingerprints))
        # Each source is split separately, so the hash must depend on how the examples are divided among sources.
        if len(self.sources) > 1:
            for source_fingerprint in self.source_fingerprints:
                combined.add_record(source_fingerprint)
        self.fingerprint = str(combined)

    def _merge_split_sources(self, source_indices: Any) -> np.ndarray:
        """Map the sources that are named after a split to the index -1, because together they form one dataset."""
        merged_indices = []
        for index, source in enumerate(self.sources):
            if source.split:
                merged_indices.append(index)
                self.report.record_read_file(f"--data {source}", f"for {source.split}, by its name")
        return np.where(np.isin(source_indices, merged_indices), -1, np.asarray(source_indices, int))

    def _find_duplicates(
        self, input_keys: np.ndarray, splits: np.ndarray, explicit_splits: list[str | None]
    ) -> tuple[np.ndarray, str]:
        """Return a mask of the examples to skip so that no input is both trained on and held out, and the reason."""
        is_training = splits == SPLITS.index(TRAIN)
        is_duplicate = is_training & np.isin(input_keys, input_keys[~is_training])
        is_explicit_duplicate = is_duplicate & np.array([split == TRAIN for split in explicit_splits])
        if is_explicit_duplicate.sum() > is_training.sum() / 2:  # Skipping them would remove most of the training data.
            message = "splits that share most of their inputs, so scores do not measure generalization"
            self.report.record_read_file(self.name, message)
            is_duplicate &= ~is_explicit_duplicate
        if any(source.includes_held_out_copies for source in self.sources):
            is_held_out_duplicate = ~is_training & np.isin(input_keys, input_keys[is_duplicate])
            return is_held_out_duplicate, "the model was trained on a copy of its input"
        return is_duplicate, "a copy of its input is held out"

    @abstractmethod
    def count_examples(self, split: str | None) -> int:
        """Return the number of examples in `split`."""

    @abstractmethod
    def get_first_example(self) -> tuple[str, str] | None:
        """Return the source and the target of the first training example."""

    def make_summary(self) -> dict[str, Any]:
        """Return the summary that `zoo inspect --json` prints."""
        first = self.get_first_example()
        return {
            "unit": self.unit,
            "examples": {split: self.count_examples(split) for split in SPLITS},
            "first": first and {"source": first[0], "target": first[1]},
            "read": [{"file": file, "what": description} for file, description in self.report.files_read.items()],
            "left_out": [{"where": location, "reason": reason} for location, reason in self.report.skipped.items()],
            "warnings": [{"where": location, "message": message} for location, message in self.report.warnings.items()],
        }

    def require_examples(self, count: int) -> None:
        if not count:
            causes = (f" {location}: {reason}." for location, reason in list(self.report.skipped.items())[:3])
            raise InputError(f"{self.name} contains no {self.unit}.{''.join(causes)}")


class InMemoryDataset[R: Any](Dataset):
    """A dataset whose examples are all in memory, each with a `split` field."""

    rows: list[R]
    _first_example: tuple[str, str] | None

    def assign_splits(
        self, rows: list[R], keys: Any, source_indices: Any, fingerprints: list[Fingerprint], **options: Any
    ) -> list[R]:
        """Return the `rows` that are not skipped, with `split` set. They are named tuples with a `location` field."""
        explicit_splits = [row.split for row in rows]
        splits = self.fill_splits(
            keys, explicit_splits, source_indices, fingerprints, lambda index: rows[index].location, **options
        )
        return [row._replace(split=SPLITS[index]) for row, index in zip(rows, splits, strict=True) if index != SKIPPED]

    def get_split(self, split: str | None) -> list[R]:
        return [row for row in self.rows if split in (None, row.split)]

    def count_examples(self, split: str | None) -> int:
        return len(self.get_split(split))

    def get_first_example(self) -> tuple[str, str] | None:
        return self._first_example
