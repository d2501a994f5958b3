import copy

import sentencepiece
import tensorflow as tf
import tensorflow_text

from zoo.common.types import SpecialIds
from zoo.tokenizers.normalization import normalize_text
from zoo.tokenizers.tokenizer import InvertibleTokenizer

SPACE = "▁"  # SentencePiece's symbol for the space before a word


class SentencePieceTokenizer(InvertibleTokenizer):
    """The tokenizer of T5, of XLM-RoBERTa, and of the vocabularies that training learns.

    Args:
        model: a serialized SentencePiece model.
    """

    def __init__(self, model: bytes) -> None:
        self.model = model
        self.processor = sentencepiece.SentencePieceProcessor(model_proto=model)
        self.vocabulary_size = self.processor.vocab_size()
        self.space_id = self.processor.piece_to_id(SPACE)
        pad_id = self.processor.pad_id()
        start_id = pad_id if self.processor.bos_id() < 0 else self.processor.bos_id()  # T5 starts from padding.
        self.special_ids = SpecialIds(pad_id, self.processor.unk_id(), start_id, self.processor.eos_id())
        self._ops = tensorflow_text.SentencepieceTokenizer(model)
        self.resources = [self._ops]

    def tokenize_words(self, words: tf.Tensor, is_first: tf.Tensor | bool = False) -> tf.RaggedTensor:
        return self._ops.tokenize(words)

    def compute_byte_offsets(self, words: tf.Tensor, token_ids: tf.RaggedTensor) -> tuple[tf.Tensor, tf.Tensor]:
        _, starts, ends = self._ops.tokenize_with_offsets(words)
        starts = tf.cast(starts.values, tf.int32)
        ends = tf.cast(ends.values, tf.int32)
        # If the model's normalizer expands a character to several tokens, all but the last get an empty range.
        return starts, tf.where(token_ids.values == self.space_id, starts, tf.maximum(ends, starts + 1))

    def tokenize_string(self, text: str) -> list[int]:
        return list(self.processor.encode(text))

    def encode(self, text: tf.Tensor, is_normalized: bool = False) -> tf.RaggedTensor:
        return self._configure_ops(tf.int32, add_eos=True).tokenize(text if is_normalized else normalize_text(text))

    def list_tokens(self) -> list[str]:
        return [token.replace(SPACE, " ") for token in self.processor.id_to_piece(list(range(self.vocabulary_size)))]

    def detokenize(self, token_ids: tf.Tensor) -> tf.Tensor:
        known_ids = tf.where(token_ids == self.special_ids.unknown, self.special_ids.pad, token_ids)
        row_count, length = tf.unstack(tf.shape(token_ids, tf.int64), 2)
        row_splits = tf.range(row_count + 1) * length
        rows = tf.RaggedTensor.from_row_splits(tf.reshape(known_ids, [-1]), row_splits, validate=False)
        return tf.strings.strip(self._ops.detokenize(rows))

    def convert_ids_to_tokens(self, token_ids: tf.Tensor) -> tf.Tensor:
        return tf.where(token_ids == self.special_ids.pad, "", _strip_space(self._ops.id_to_string(token_ids)))

    def split_tokens(self, text: tf.Tensor) -> tf.Tensor:
        """Unknown characters are kept as they are in `text`."""
        tokens = self._configure_ops(tf.string).tokenize(normalize_text(text))
        return _strip_space(tf.concat([tokens, tf.fill((tf.size(text), 1), "</s>")], axis=1).to_tensor(""))

    def find_unknown_characters(self, text: tf.Tensor, token_ids: tf.RaggedTensor) -> tf.Tensor:
        def join_unknown_tokens() -> tf.Tensor:
            tokens = self._configure_ops(tf.string).tokenize(text)
            unknown_tokens = tf.where(token_ids[:, :-1].values == self.special_ids.unknown, tokens.values, "")
            return tf.strings.unsorted_segment_join(unknown_tokens, tokens.value_rowids(), tf.size(text, tf.int64))

        has_unknown = tf.reduce_any(token_ids.values == self.special_ids.unknown)
        return tf.cond(has_unknown, join_unknown_tokens, lambda: tf.zeros_like(text))

    def _configure_ops(self, out_type: tf.DType, add_eos: bool = False) -> tensorflow_text.SentencepieceTokenizer:
        """A shallow copy shares the loaded model, so an export holds it once."""
        ops = copy.copy(self._ops)
        ops.out_type = out_type
        ops.add_eos = add_eos
        return ops


def _strip_space(tokens: tf.Tensor) -> tf.Tensor:
    """Removes the leading `SPACE`, unless it is the whole token."""
    return tf.strings.regex_replace(tokens, f"^{SPACE}(.)", r"\1")
