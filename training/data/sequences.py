"""Tokenized texts, stored on disk and read one batch at a time."""

import tempfile
from collections.abc import Callable, Iterable
from typing import Self

import numpy as np
import tensorflow as tf

from zoo.common.batching import iterate_batches
from zoo.storage.directories import get_cache_directory

PADDING_INDEX = -1  # the example index of a row that is all padding
CHUNK_SIZE = 4000  # texts per tokenizer call


class Sequences:
    """Ragged ids [B, (T), ...], written in chunks. Only each row's offset and length are kept in memory."""

    @classmethod
    def from_texts(cls, texts: Iterable[str], tokenize: Callable[[tf.Tensor], tf.RaggedTensor], pad: int = 0) -> Self:
        return cls((tokenize(tf.constant(chunk)) for chunk in iterate_batches(texts, CHUNK_SIZE)), pad)

    def __init__(self, chunks: Iterable[tf.RaggedTensor], pad: int = 0) -> None:
        get_cache_directory().mkdir(parents=True, exist_ok=True)
        lengths = []
        with tempfile.TemporaryFile(dir=get_cache_directory()) as file:
            for ragged in chunks:
                ids = np.asarray(ragged.flat_values, np.int32)
                file.write(ids.tobytes())
                lengths.append(np.asarray(ragged.row_lengths()))
            file.flush()
            self._ids = np.memmap(file, np.int32, "r").reshape(-1, *ids.shape[1:])
        self.lengths = np.concatenate(lengths)
        self.pad = pad
        self._offsets = np.cumsum(self.lengths) - self.lengths

    def pad_rows(self, indices: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the padded ids [B, length, ...] of the sequences at `indices`, and their mask."""
        mask = (np.arange(length) < self.lengths[indices, None]) & (indices != PADDING_INDEX)[:, None]
        ids = np.full((*mask.shape, *self._ids.shape[1:]), self.pad, np.int32)
        ids[mask] = self._ids[(self._offsets[indices, None] + np.arange(length))[mask]]
        return ids, mask
