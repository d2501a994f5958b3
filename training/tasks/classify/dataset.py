"""Labelled texts, read and split."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import Any

import numpy as np

from training.data.dataset import DataSource, InMemoryDataset, TaskFit
from training.data.splits import TRAIN, VALIDATION, Fingerprint, compute_key
from training.data.text_files import clean_text
from training.tasks.classify.files import LabelledText, make_labelled_text, read_labelled_texts
from training.tasks.classify.label_sets import parse_label_sets
from training.tasks.classify.labels import find_header_rows, find_unlabelled_splits, validate_labels
from training.tasks.classify.rare_labels import restore_rare_labels
from zoo.tasks.classify import LABEL_SEPARATOR, ClassifyRecipe

# With fewer distinct first texts, as when all pairs share one question, the split key is the whole pair.
MIN_DISTINCT_FIRST_TEXTS = 30


class ClassificationDataset(InMemoryDataset[LabelledText]):
    """The row order depends only on the content."""

    unit = "texts"

    def __init__(self, recipe: ClassifyRecipe, sources: list[DataSource]) -> None:
        super().__init__(sources)
        rows_with_origins = [
            (origin, _normalize_row(row))
            for origin, source in enumerate(sources)
            for row in source.apply_split(
                read_labelled_texts(source.path, recipe, self.report)
                if source.path
                else _read_in_memory_examples(source)
            )
        ]
        all_rows, self.is_multi_label = parse_label_sets([row for _, row in rows_with_origins], recipe)
        self.has_pairs = sum(bool(row.second_text) for row in all_rows) > len(all_rows) / 2
        counts = Counter(row.label for row in all_rows)
        # SNLI labels the few pairs without annotator agreement "-" or "-1".
        placeholders = [label for label in ("-", "-1") if self.has_pairs and counts[label] < len(all_rows) / 20]
        self._missing_labels = {"nan", *placeholders}
        self._keeps_unlabelled = self.is_multi_label and recipe.columns.keep_unlabelled
        self._header_rows = find_header_rows(all_rows)
        self._unlabelled_splits = find_unlabelled_splits(all_rows)
        spellings = _select_spellings(all_rows)

        @cache
        def merge_spellings(labels: tuple[str, ...] | None) -> tuple[str, ...]:
            return tuple(sorted({spellings[label.casefold()] for label in labels or ()}))

        rows = []
        origins = []
        fingerprints = [Fingerprint() for _ in sources]
        for (origin, _), row in zip(rows_with_origins, all_rows, strict=True):
            if reason := self._find_skip_reason(row):
                self.report.record_skipped_input(row.location, reason)
                continue
            labels = merge_spellings(row.labels)
            is_unchanged = labels == row.labels == (row.label,)
            rows.append(row if is_unchanged else row._replace(label=LABEL_SEPARATOR.join(labels), labels=labels))
            origins.append(origin)
            fingerprints[origin].add_record("\t".join(map(str, rows[-1][:4])))
        validate_labels(rows, self.name)
        self.has_validation_split = any(row.split == VALIDATION for row in rows)  # whether the data specifies one
        rows = self._split_rows(rows, origins, fingerprints)
        self._first_example = next(
            (("\t".join(filter(None, row[:2])), row.label) for row in rows if row.split == TRAIN), None
        )
        self.rows = sorted(rows, key=lambda row: (compute_key(row.text), row[:3]))

    @property
    def task_fit(self) -> TaskFit:
        """A tagger's file of words and tags is also a valid table of texts and labels."""
        has_phrases = sum(" " in row.text for row in self.rows) > len(self.rows) / 2
        return TaskFit.LIKELY if has_phrases else TaskFit.UNLIKELY

    def make_summary(self) -> dict[str, Any]:
        return super().make_summary() | {"labels": dict(count_labels(self.rows).most_common())}

    def _split_rows(
        self, rows: list[LabelledText], origins: list[int], fingerprints: list[Fingerprint]
    ) -> list[LabelledText]:
        """Stratify by each row's rarest label."""
        counts = count_labels(rows)
        rarest_labels = [min(row.labels or [""], key=counts.__getitem__) for row in rows]
        _, strata = np.unique(rarest_labels, return_inverse=True)
        should_split_by_first_text = len({row.text for row in rows}) >= MIN_DISTINCT_FIRST_TEXTS

        def compute_split_key(row: LabelledText) -> int:
            return compute_key(row.text.casefold() if should_split_by_first_text else _join_texts(row))

        keys = list(map(compute_split_key, rows))
        inputs = [compute_key(_join_texts(row)) for row in rows]
        explicitly_held_out = {_join_texts(row) for row in rows if row.split not in (None, TRAIN)}
        rows = self.assign_splits(rows, keys, origins, fingerprints, strata=strata, inputs=inputs)
        is_movable = [_join_texts(row) not in explicitly_held_out for row in rows]
        return restore_rare_labels(
            rows, keys if len(keys) == len(rows) else list(map(compute_split_key, rows)), is_movable
        )

    def _find_skip_reason(self, row: LabelledText) -> str | None:
        if row.location in self._header_rows:
            return f"it is a header: no other row has the label '{row.label[:60]}'"
        if row.label.casefold() in self._missing_labels or row.split in self._unlabelled_splits:
            return "it has no label"
        if row.labels is None and not self._keeps_unlabelled:
            hint = ". If no label applies to it, add --set keep_unlabelled=true" if self.is_multi_label else ""
            return f"it has no label{hint}"
        if not row.text:
            return "the text is empty"
        if bool(row.second_text) != self.has_pairs:
            return f"it has {'no' if self.has_pairs else 'a'} second text, unlike most rows"
        return None


def count_labels(rows: list[LabelledText]) -> Counter[str]:
    return Counter(label for row in rows for label in row.labels or ())


def _select_spellings(rows: list[LabelledText]) -> dict[str, str]:
    """Labels that differ only in letter case are merged under their most frequent spelling."""
    counts = count_labels(rows)
    return {label.casefold(): label for label in sorted(counts, key=lambda label: (counts[label], label))}


def _join_texts(row: LabelledText) -> str:
    return f"{row.text}\t{row.second_text}".casefold()


def _normalize_row(row: LabelledText) -> LabelledText:
    labels = row.labels and tuple(filter(None, map(_normalize_label, row.labels)))
    texts = map(clean_text, row[:2])
    return LabelledText._make((*texts, _normalize_label(row.label), row.split, row.location, row.may_be_header, labels))


@lru_cache(maxsize=4096)
def _normalize_label(label: str) -> str:
    return re.sub(r"^(-?\d+)\.0+$", r"\1", clean_text(label))  # pandas writes 1 as 1.0 if any label is missing.


def _read_in_memory_examples(source: DataSource) -> Iterator[LabelledText]:
    for (*texts, label), split, location in source.iterate_examples(
        "(text, label) or (text, second text, label)", 2, 3
    ):
        yield make_labelled_text(texts, label, split, location)
