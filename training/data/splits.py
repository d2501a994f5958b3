"""Assigning examples to the train, validation and test splits."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from itertools import compress
from pathlib import Path

import numpy as np

from training.data.report import Report
from zoo.common.errors import InputError

TRAIN, VALIDATION, TEST = SPLITS = ("train", "validation", "test")
SKIPPED = -1  # used instead of an index into SPLITS
SPLIT_ALIASES = {
    **dict.fromkeys(("train", "training", "trainset", "restval"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "dev", "devel", "development", "devset"), VALIDATION),
    **dict.fromkeys(("eval", "newsdev", "testa", "trial"), VALIDATION),
    **dict.fromkeys(("test", "testing", "testset", "tst", "newstest", "testb", "devtest", "heldout", "holdout"), TEST),
}
YEARLY_TEST = re.compile(r"(?:tst|newstest)-?(\d{4})")
HELD_OUT_FRACTION = 0.1
MAX_HELD_OUT_COUNT = 1000


def parse_split(name: str, location: str) -> str:
    if name.casefold() not in SPLIT_ALIASES:
        raise InputError(f"{location}: '{name}' is not a split. Use train, validation or test.")
    return SPLIT_ALIASES[name.casefold()]


def find_split_in_name(name: str) -> str | None:
    """Return the split in a name such as `captions_val2017.json` or `Flickr_8k.devImages.txt`, if unambiguous."""
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)
    splits = {SPLIT_ALIASES[word.lower()] for word in words if word.lower() in SPLIT_ALIASES}
    return splits.pop() if len(splits) == 1 else None


def find_split_in_path(path: Path, root: Path) -> str | None:
    """Return the split in the outermost component of `path` below `root` that has one."""
    return next(filter(None, map(find_split_in_name, path.relative_to(root).parts)), None)


def assign_file_splits(files: Iterable[Path], root: Path, report: Report) -> dict[Path, str | None]:
    """Return the files to read, with their splits. If there is a training file, files without a split are skipped."""
    splits = {path: find_split_in_path(path, root) for path in files}
    years = {path: match[1] for path in splits if (match := YEARLY_TEST.search(path.name))}
    if len(set(years.values())) > 1 and VALIDATION not in splits.values():  # WMT and IWSLT validate on an earlier year.
        splits |= {path: VALIDATION for path, year in years.items() if year == min(years.values())}
    if TRAIN not in splits.values():
        return splits
    report.skip_remaining_rows(
        (path for path in splits if not splits[path]), "its name contains no split name (train, dev or test)"
    )
    return {path: split for path, split in splits.items() if split}


def assign_source_splits(paths: list[Path]) -> list[str | None]:
    """Return the split that each path specifies, as in `--data train.tsv --data test.tsv` or in `train/a.tsv`."""
    parents = {path.parent for path in paths}
    has_sibling_parents = len(parents) > 1 and len({parent.parent for parent in parents}) == 1
    splits = [
        find_split_in_name(path.name) or (SPLIT_ALIASES.get(path.parent.name.lower()) if has_sibling_parents else None)
        for path in paths
    ]

    def is_split_name(path: Path, split: str | None) -> bool:  # `clinical_trial.tsv` does not specify a split.
        return split == TEST or TRAIN in splits or path.name.lower().partition(".")[0] in SPLIT_ALIASES

    return [
        split if len(paths) > 1 and is_split_name(path, split) else None
        for path, split in zip(paths, splits, strict=True)
    ]


def compute_key(content: str) -> int:
    return int.from_bytes(hashlib.sha256(content.encode()).digest()[:8])


def fill_splits(
    keys: np.ndarray,
    explicit_splits: Sequence[str | None],
    source_indices: np.ndarray | None = None,
    strata: np.ndarray | None = None,
) -> np.ndarray:
    """Return each example's index into SPLITS, such that every source has training and validation examples.

    Examples are held out by their `keys`, so duplicates stay in one split and the row order has no effect.
    A source without splits also gets a test split. The proportions of the `strata`, such as labels, are preserved.
    """
    splits = np.fromiter((SPLITS.index(split or TRAIN) for split in explicit_splits), np.int8)
    is_training = splits == SPLITS.index(TRAIN)
    if source_indices is None:
        source_indices = np.zeros(len(keys))
    for source_index in np.unique(source_indices):
        is_in_source = source_indices == source_index
        source_splits = set(compress(explicit_splits, is_in_source)) - {None}
        if VALIDATION in source_splits:
            continue
        mask = is_in_source & is_training
        candidates = np.unique(keys[mask]) if strata is None else _interleave_strata(keys[mask], strata[mask])
        count = min(max(round(HELD_OUT_FRACTION * len(candidates)), 1), MAX_HELD_OUT_COUNT)
        for split in [VALIDATION] if source_splits else [VALIDATION, TEST]:
            if len(candidates) > count:
                splits[is_training & np.isin(keys, candidates[:count])] = SPLITS.index(split)
                candidates = candidates[count:]
    return splits


def _interleave_strata(keys: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """Return the distinct `keys`, ordered so that every slice preserves the proportions of the `strata`."""
    order = np.lexsort((strata, keys))
    unique_keys, first_indices = np.unique(keys[order], return_index=True)
    key_strata = strata[order][first_indices]
    quantiles = np.zeros(len(unique_keys))
    for stratum in np.unique(key_strata):
        indices = np.flatnonzero(key_strata == stratum)
        quantiles[indices] = (np.arange(len(indices)) + 0.5) / len(indices)
    return np.asarray(unique_keys[np.argsort(quantiles, kind="stable")])


class Fingerprint:
    """An order-independent hash of records."""

    def __init__(self, total: int = 0) -> None:
        self.total = total

    def add_record(self, record: str) -> None:
        self.total += int.from_bytes(hashlib.sha256(record.encode()).digest()[:16])

    def __str__(self) -> str:
        return f"{self.total % 2**128:032x}"
