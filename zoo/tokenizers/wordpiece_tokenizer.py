import tensorflow as tf
import tensorflow_text

from zoo.common.types import SpecialIds
from zoo.tokenizers.lookup import make_lookup_table
from zoo.tokenizers.tokenizer import Tokenizer, convert_sizes_to_offsets
from zoo.tokenizers.unicode_patterns import IDEOGRAPHS

MAX_WORD_LENGTH = 100  # in characters. A longer word is one unknown token.


class WordPieceTokenizer(Tokenizer):
    """BERT's tokenizer.

    Args:
        strip_accents: by default, equal to `lowercase`.
        split_ideographs: whether each Chinese character is a separate word.
    """

    separator_count = 1

    def __init__(
        self,
        vocabulary: dict[str, int],
        special_ids: SpecialIds,
        lowercase: bool = True,
        strip_accents: bool | None = None,
        split_ideographs: bool = True,
    ) -> None:
        self.special_ids = special_ids
        self.vocabulary_size = len(vocabulary)
        self.lowercase = lowercase
        self.strip_accents = lowercase if strip_accents is None else strip_accents
        self.isolated_characters = f"[{IDEOGRAPHS}]" if split_ideographs else ""
        table = make_lookup_table(vocabulary, -1, tf.int64)
        self.resources = [table]
        self._ops = tensorflow_text.WordpieceTokenizer(
            table, max_bytes_per_word=4 * MAX_WORD_LENGTH, token_out_type=tf.int32
        )

    def normalize_words(self, words: tf.Tensor) -> tf.Tensor:
        words = tf.strings.regex_replace(words, r"[\p{Cf}\p{Co}\x{FFFD}]", "")
        if self.strip_accents:
            words = tf.strings.regex_replace(tensorflow_text.normalize_utf8(words, "NFD"), r"\p{Mn}", "")
        return tf.strings.lower(words, "utf-8") if self.lowercase else words

    def tokenize_words(self, words: tf.Tensor, is_first: tf.Tensor | bool = False) -> tf.RaggedTensor:
        parts = self._split_punctuation(words)
        return parts.with_values(self._ops.tokenize(_replace_long_parts(parts.values))).merge_dims(1, 2)

    def compute_byte_offsets(self, words: tf.Tensor, token_ids: tf.RaggedTensor) -> tuple[tf.Tensor, tf.Tensor]:
        parts = self._split_punctuation(words).values
        _, starts, ends = self._ops.tokenize_with_offsets(_replace_long_parts(parts))
        part_sizes = tf.gather(tf.strings.length(parts), starts.value_rowids())
        is_unknown = token_ids.values == self.special_ids.unknown
        sizes = tf.where(is_unknown, part_sizes, tf.cast(ends.values - starts.values, tf.int32))
        return convert_sizes_to_offsets(sizes, token_ids)

    def _split_punctuation(self, words: tf.Tensor) -> tf.RaggedTensor:
        pattern = "|".join(filter(None, [r"[\pP[:punct:]]", self.isolated_characters]))
        return tf.strings.split(tf.strings.regex_replace(self.normalize_words(words), pattern, r" \0 "))


def _replace_long_parts(parts: tf.Tensor) -> tf.Tensor:
    return tf.where(tf.strings.length(parts, "UTF8_CHAR") > MAX_WORD_LENGTH, "[UNK]", parts)
