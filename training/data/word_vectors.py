"""Pretrained word vectors in GloVe's text format, which word2vec and fastText also write."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import tensorflow as tf

from training.data.text_files import read_lines
from zoo.common.batching import iterate_batches
from zoo.common.errors import InputError
from zoo.tokenizers.normalization import casefold_text

FIELD = re.compile(r"[^ \t]+")


def casefold_words(words: list[str]) -> list[str]:
    return [word.decode() for word in casefold_text(tf.constant(words, tf.string)).numpy()]


def iterate_words(path: Path, width: int) -> Iterator[str]:
    """Yield the casefolded words in file order, which is by descending frequency."""
    return (word for word, _, _ in _iterate_entries(path, width))


def read_vectors(path: Path, width: int, vocabulary: set[str]) -> dict[str, np.ndarray]:
    """Return the vectors of the words in `vocabulary`. If entries are equal after casefolding, uses the first."""
    vectors = {}
    for word, values, line_number in _iterate_entries(path, width):
        if word in vocabulary and word not in vectors:
            if not all(map(_is_finite_number, values)):
                raise _make_entry_error(path, line_number, width)
            vectors[word] = np.array(values, np.float32)
    if not vectors:
        raise InputError(f"{path} contains no word vectors.")
    return vectors


def _iterate_entries(path: Path, width: int) -> Iterator[tuple[str, list[str], int]]:
    # `str.split` would also split on no-break spaces, which a word may contain.
    rows = ((line_number, FIELD.findall(line)) for line_number, line in enumerate(read_lines(path, None), start=1))
    is_first_entry = True
    for chunk in iterate_batches((row for row in rows if row[1]), 1000):
        words = casefold_words([fields[0] for _, fields in chunk])
        for (line_number, fields), word in zip(chunk, words, strict=True):
            if is_first_entry and len(fields) == 2 and all(map(str.isdecimal, fields)):  # word2vec's header
                continue
            actual_width = len(fields) - 1
            if actual_width == width:
                yield word, fields[1:], line_number
            elif is_first_entry:
                raise InputError(
                    f"{path} has vectors of {actual_width} dimensions, not {width}. Add --set embedding={actual_width}."
                )
            elif actual_width < width or _is_finite_number(fields[1]):  # GloVe's few words with spaces are skipped.
                raise _make_entry_error(path, line_number, width)
            is_first_entry = False


def _make_entry_error(path: Path, line_number: int, width: int) -> InputError:
    return InputError(f"{path}, line {line_number}: expected a word and {width} numbers.")


def _is_finite_number(text: str) -> bool:
    try:
        return bool(np.isfinite(float(text)))
    except ValueError:
        return False
