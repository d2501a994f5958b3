"""The inputs of a tagger or a classifier, tokenized once and padded a batch at a time."""

from collections.abc import Iterable

import numpy as np

from training.data.batches import BatchShape
from training.data.sequences import Sequences
from zoo.inference.text_preprocessors import RaggedInputs, add_masks


class TokenizedTexts:
    """`chunks` are a `TextPreprocessor`'s outputs for consecutive parts of the data."""

    def __init__(self, chunks: Iterable[RaggedInputs]) -> None:
        chunks = list(chunks)
        self.columns = {name: Sequences(chunk[name] for chunk in chunks) for name in chunks[0]}
        self.word_counts = next(column.lengths for name, column in self.columns.items() if name != "token_ids")
        has_subwords = "token_ids" in self.columns
        self.subword_counts = self.columns["token_ids"].lengths if has_subwords else np.zeros_like(self.word_counts)

    def load_batch(self, indices: np.ndarray, shape: BatchShape) -> dict[str, np.ndarray]:
        """A batch's `source_length` counts subwords, and its `target_length` words."""
        padded = {
            name: column.pad_rows(indices, shape.source_length if name == "token_ids" else shape.target_length)
            for name, column in self.columns.items()
        }
        return add_masks(padded)
