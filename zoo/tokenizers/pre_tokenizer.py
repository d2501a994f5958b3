"""Splitting text into words with character offsets, in graph ops: English treebank conventions plus `WordRules`."""

import tensorflow as tf

from zoo.tokenizers.unicode_patterns import WHITESPACE
from zoo.tokenizers.word_boundaries import insert_boundaries
from zoo.tokenizers.word_rules import WordRules

# A pair of asterisks marks whole words or a clitic. `2*3 and 4*5`, `a*b*c`, `*.txt` and `**bold**` have none.
MARKER_PATTERNS = (
    r"(^|[^\pL\pN*)\]])\*([\pL'’](?:[^*]*[\pL\pN\pM])?|\pN[\pL\pN]*)\*([^\pL\pN*]|n['’]t|$)",
    r"(\pL)\*((?:n?['’])\pL+)\*([^\pL\pN*]|$)",
)


def split_words(text: tf.Tensor, rules: WordRules | None, parse_markers: bool) -> dict[str, tf.Tensor]:
    """string [B] -> the `sentence` with its words separated by spaces, and each word's `starts` and `ends` [B, (T)].

    Args:
        rules: which patterns are kept as one word. With None, the text is split at whitespace only.
        parse_markers: whether `*chased*` is one word with `marked` [B, (T)] set, instead of three words.
    """
    # Every step before `insert_boundaries` preserves the character offsets.
    text = tf.strings.regex_replace(tf.strings.unicode_transcode(text, "UTF-8", "UTF-8"), WHITESPACE, " ")
    if parse_markers:
        # Matches of adjacent marked words overlap, so the first pattern is applied twice.
        for pattern in (MARKER_PATTERNS[0], *MARKER_PATTERNS):
            text = tf.strings.regex_replace(text, pattern, "\\1\x02\\2 \\3")
    spaced = tf.strings.regex_replace(text, "\x02", " ")
    words = tf.strings.split(spaced if rules is None else insert_boundaries(spaced, rules, tf.strings.regex_replace))

    code_points = tf.strings.unicode_decode(text, "UTF-8")
    # The indices of all characters but whitespace, in the flattened batch.
    character_indices = tf.where(code_points.values > ord(" "))[:, 0]
    word_lengths = tf.strings.length(words.values, "UTF8_CHAR")
    flat_starts = tf.gather(character_indices, tf.cumsum(word_lengths, exclusive=True))
    starts = tf.cast(flat_starts - tf.gather(code_points.row_starts(), words.value_rowids()), tf.int32)
    marked = tf.gather(tf.pad(code_points.values, [[1, 0]]), flat_starts) == 2
    columns = {"starts": starts, "ends": starts + word_lengths, "marked": marked}
    sentence = tf.strings.reduce_join(words, axis=1, separator=" ")
    return {"sentence": sentence} | {name: words.with_values(column) for name, column in columns.items()}
