"""Unicode normalization, as graph ops."""

from functools import cache

import numpy as np
import tensorflow as tf
import tensorflow_text

from zoo.tokenizers.unicode_patterns import WHITESPACE


def normalize_text(text: tf.Tensor) -> tf.Tensor:
    """Applies NFC, and collapses each run of whitespace to one space."""
    composed = tensorflow_text.normalize_utf8(text, "NFC")
    return tf.strings.strip(tf.strings.regex_replace(composed, f"{WHITESPACE}+", " "))


def split_at_spaces(text: tf.Tensor) -> tf.RaggedTensor:
    """string [B] -> its normalized words [B, (T)]."""
    return tf.strings.split(normalize_text(text))


def casefold_text(words: tf.Tensor) -> tf.Tensor:
    """string [N] -> each word's vocabulary key: Unicode's NFKC_Casefold, with plain apostrophes.

    It uses a lookup table, because TF Serving lacks the data files that the op `CaseFoldUTF8` needs.
    """
    code_points, replacements = _build_casefold_table()
    characters = tf.strings.unicode_decode(words, "UTF-8")
    indices = tf.minimum(tf.searchsorted(code_points, characters.values), len(code_points) - 1)
    unchanged = tf.strings.unicode_encode(characters.values[:, None], "UTF-8")
    folded = tf.where(tf.gather(code_points, indices) == characters.values, tf.gather(replacements, indices), unchanged)
    joined = tf.strings.unsorted_segment_join(folded, characters.value_rowids(), tf.size(words, tf.int64))
    return tf.strings.regex_replace(tensorflow_text.normalize_utf8(joined, "NFC"), "’", "'")


@cache
def _build_casefold_table() -> tuple[np.ndarray, np.ndarray]:
    """The code points that NFKC_Casefold changes, in order, and the replacement of each."""
    code_points = np.r_[0:0xD800, 0xE000:0x20000, 0x2F800:0x2FA20, 0xE0000:0xE1000].astype(np.int32)
    with tf.init_scope():
        characters = tf.strings.unicode_encode(code_points[:, None], "UTF-8")
        folded = tensorflow_text.case_fold_utf8(characters)
        is_changed = (folded != characters).numpy()
        return code_points[is_changed], folded.numpy()[is_changed]
