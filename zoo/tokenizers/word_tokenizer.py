import tensorflow as tf

from zoo.common.types import SpecialIds
from zoo.layers.word_embedding import SPELLING_IDS
from zoo.tokenizers.lookup import make_lookup_table
from zoo.tokenizers.normalization import casefold_text
from zoo.tokenizers.tokenizer import Tokenizer, convert_sizes_to_offsets

FIRST_WORD_ID = 2  # after the ids of padding and of an unknown word
AFFIX_PATTERNS = (r"^(.{1,3}).*$", r"^.*?(.{1,2})$", r"^.*?(.{1,3})$", r"^.*?(.{1,4})$")
SHAPE_SYMBOLS = {r"\p{Lu}+": "A", r"\p{Ll}+": "a", r"\p{N}+": "0"}  # McDonald -> AaAa, 3.14 -> 0.0
SPELLING_FEATURE_COUNT = 1 + len(AFFIX_PATTERNS)


class WordTokenizer(Tokenizer):
    """One token for each word.

    Args:
        words: the vocabulary, in the form that `casefold_text` gives.
    """

    special_ids = SpecialIds()

    def __init__(self, words: list[str]) -> None:
        self.vocabulary = {word: id_ for id_, word in enumerate(words, FIRST_WORD_ID)}
        self.vocabulary_size = FIRST_WORD_ID + len(words)
        self._table = make_lookup_table(self.vocabulary, self.special_ids.unknown)
        self.resources = [self._table]

    def tokenize_words(self, words: tf.Tensor, is_first: tf.Tensor | bool = False) -> tf.RaggedTensor:
        token_ids, _ = self.look_up_words(words)
        return tf.RaggedTensor.from_row_lengths(token_ids, tf.ones_like(token_ids, tf.int64), validate=False)

    def compute_byte_offsets(self, words: tf.Tensor, token_ids: tf.RaggedTensor) -> tuple[tf.Tensor, tf.Tensor]:
        return convert_sizes_to_offsets(tf.strings.length(words), token_ids)

    def look_up_words(self, words: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """[N] -> their ids [N], and the hashes [N, F] of their shapes and affixes, which unknown words have too."""
        folded = casefold_text(words)
        shapes = words
        for pattern, symbol in SHAPE_SYMBOLS.items():
            shapes = tf.strings.regex_replace(shapes, pattern, symbol)
        affixes = [
            tf.strings.regex_replace(folded, affix, rf"{index} \1") for index, affix in enumerate(AFFIX_PATTERNS)
        ]
        spelling = tf.strings.to_hash_bucket_fast(tf.stack([shapes, *affixes], axis=1), SPELLING_IDS)
        return self._table.lookup(folded), tf.cast(spelling, tf.int32)
