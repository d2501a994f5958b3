"""From sentences to the inputs of a tagger or a classifier, as graph ops that training and serving share."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import ClassVar

import numpy as np
import tensorflow as tf
from keras import ops

from zoo.common.ragged import get_row_lengths, pad_ragged, repeat_token
from zoo.common.types import Batch
from zoo.config.recipe import Recipe
from zoo.families.frozen_backbones import load_text_backbone
from zoo.families.source import PretrainedSource
from zoo.layers.word_pooling import encode_words
from zoo.preprocessing.assertions import SUBWORD_LIMIT_MESSAGE, assert_condition
from zoo.preprocessing.limits import MAX_SUBWORDS
from zoo.primitives.fingerprints import compute_fingerprint
from zoo.primitives.onnx_tracing import model_function
from zoo.storage.run_directory import WORDS_FILE, RunDirectory, read_record
from zoo.tokenizers.normalization import normalize_text, split_at_spaces
from zoo.tokenizers.pre_tokenizer import split_words
from zoo.tokenizers.tokenizer import Tokenizer, find_first_words
from zoo.tokenizers.unicode_patterns import UNSPACED_CHARACTER
from zoo.tokenizers.word_rules import WordRules
from zoo.tokenizers.word_tokenizer import SPELLING_FEATURE_COUNT, WordTokenizer

MAX_SUBWORDS_PER_WORD = 100  # A tagger truncates a longer word, such as an encoded file.
FROZEN_LAYER_COUNT = 6  # Adjacent layers are similar, and each one that is kept enlarges the feature cache.
MASK_NAMES = {"words": "words_mask", "word_start_indices": "words_mask", "token_ids": "padding_mask"}
ID_SPEC = tf.TensorSpec((None, None), tf.int32)
MASK_SPEC = tf.TensorSpec((None, None), tf.bool)

RaggedInputs = dict[str, tf.RaggedTensor]  # `token_ids` has an entry for each subword, and the others for each word.


class TextPreprocessor(ABC):
    """A sentence is a string whose words are separated by spaces."""

    tokenizer: Tokenizer
    input_specs: dict[str, tf.TensorSpec]
    word_vocabulary_size = 0  # of the model's word embeddings, if it has any
    uses_subwords: ClassVar[bool] = False

    @abstractmethod
    def separate_words(self, text: tf.Tensor, is_exact: bool = False) -> tf.Tensor:
        """Raw text [B] -> sentences, for a classifier.

        Args:
            is_exact: keep the checkpoint's tokenization. Otherwise each character of a script without spaces is a
                word, since attention is reported by word.
        """

    @abstractmethod
    def tokenize(self, sentences: tf.Tensor, as_text: bool = False) -> RaggedInputs:
        """`as_text` tokenizes as running text: no word is truncated, and the first may have no leading space."""

    def encode(self, sentences: tf.Tensor) -> Batch:
        """The model's inputs, as `input_specs` describes them."""
        return pad_inputs(self.tokenize(sentences))

    def count_tokens(self, sentences: tf.Tensor) -> tf.Tensor:
        return get_token_counts(self.tokenize(sentences))

    def assert_token_counts(self, counts: tf.Tensor) -> tf.Tensor:
        """Returns `counts`, with an assertion that no text exceeds `MAX_SUBWORDS`."""
        return assert_condition(counts, counts <= MAX_SUBWORDS, SUBWORD_LIMIT_MESSAGE) if self.uses_subwords else counts


class WordPreprocessor(TextPreprocessor):
    tokenizer: WordTokenizer

    def __init__(self, words: list[str]) -> None:
        self.tokenizer = WordTokenizer(words)
        self.word_vocabulary_size = self.tokenizer.vocabulary_size
        spelling_spec = tf.TensorSpec((None, None, SPELLING_FEATURE_COUNT), tf.int32)
        self.input_specs = {"words": ID_SPEC, "words_mask": MASK_SPEC, "spelling": spelling_spec}

    @staticmethod
    def separate_words(text: tf.Tensor, is_exact: bool = False) -> tf.Tensor:
        """Punctuation marks and clitics, such as the `n't` of `isn't`, become separate words."""
        return split_words(normalize_text(text), WordRules(ideographs=False), parse_markers=False)["sentence"]

    def tokenize(self, sentences: tf.Tensor, as_text: bool = False) -> RaggedInputs:
        words = split_at_spaces(sentences)
        word_ids, spelling = self.tokenizer.look_up_words(words.values)
        return {"words": words.with_values(word_ids), "spelling": words.with_values(spelling)}

    def count_tokens(self, sentences: tf.Tensor) -> tf.Tensor:
        return get_row_lengths(split_at_spaces(sentences))


class SubwordPreprocessor(TextPreprocessor):
    """The inputs of `encode_words`."""

    uses_subwords = True

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        self.input_specs = {
            "token_ids": ID_SPEC,
            "padding_mask": MASK_SPEC,
            "word_start_indices": ID_SPEC,
            "words_mask": MASK_SPEC,
        }

    def separate_words(self, text: tf.Tensor, is_exact: bool = False) -> tf.Tensor:
        if pattern := self.tokenizer.isolated_characters if is_exact else UNSPACED_CHARACTER:
            text = tf.strings.regex_replace(text, rf"{pattern}\pM*", r" \0 ")
        return normalize_text(text)

    def tokenize(self, sentences: tf.Tensor, as_text: bool = False) -> RaggedInputs:
        words = split_at_spaces(sentences)
        if as_text:
            by_word = self.tokenizer.tokenize_words(words.values, find_first_words(words))
        else:
            by_word = self.tokenizer.tokenize_words(words.values)[:, :MAX_SUBWORDS_PER_WORD]
        # A word of invisible characters needs a token too.
        unknown_ids = repeat_token(self.tokenizer.special_ids.unknown, by_word.row_lengths() == 0)
        by_word = tf.concat([by_word, unknown_ids], axis=1)
        token_ids = words.with_values(by_word).merge_dims(1, 2)
        word_starts = by_word.row_starts() - tf.gather(token_ids.row_starts(), words.value_rowids())
        return {"token_ids": token_ids, "word_start_indices": words.with_values(tf.cast(word_starts, tf.int32))}


class FrozenEncoderPreprocessor(SubwordPreprocessor):
    """Each word's normalized `states` [B, T, layers, D] in a frozen backbone, at evenly spaced layers."""

    def __init__(self, source: PretrainedSource) -> None:
        super().__init__(source.load_tokenizer())
        self.source = source
        self.backbone = load_text_backbone(source, self.tokenizer.special_ids)
        depths = np.ceil(np.arange(1, FROZEN_LAYER_COUNT + 1) * self.backbone.layer_count / FROZEN_LAYER_COUNT)
        self.layer_indices = np.unique(depths.astype(int) - 1).tolist()
        states_spec = tf.TensorSpec((None, None, len(self.layer_indices), self.backbone.width), tf.float16)
        self.input_specs = {"states": states_spec, "words_mask": MASK_SPEC}

    def encode(self, sentences: tf.Tensor) -> Batch:
        inputs = super().encode(sentences)
        return {"states": self._compute_states(inputs), "words_mask": inputs["words_mask"]}

    @model_function("encode")
    def _compute_states(self, inputs: Batch) -> tf.Tensor:
        hidden_states = encode_words(self.backbone, self.tokenizer.special_ids, inputs).hidden_states
        states = ops.stack([hidden_states[index] for index in self.layer_indices], axis=2)
        # States are cached as float16, so serving rounds them in the same way.
        return ops.cast(ops.layer_normalization(states, epsilon=1e-5), "float16")

    @cached_property
    def fingerprint(self) -> str:
        contents = [file.read_bytes() for file in self.source.list_tokenizer_files()]
        settings = [self.layer_indices, self.source.config, self.source.tokenizer_config, *contents]
        return compute_fingerprint(settings, self.backbone)


def make_text_preprocessor(run: RunDirectory, recipe: Recipe) -> TextPreprocessor:
    source = recipe.open_pretrained(run)
    if source is None:
        return WordPreprocessor(read_record(run.path / WORDS_FILE, "words")["words"])
    if recipe.is_backbone_frozen:
        return FrozenEncoderPreprocessor(source)
    return SubwordPreprocessor(source.load_tokenizer())


def get_token_counts(inputs: RaggedInputs) -> tf.Tensor:
    """[B]: the subwords of each row, or else its words. This determines the model's cost."""
    return get_row_lengths(inputs["token_ids" if "token_ids" in inputs else "words"])


def pad_inputs(inputs: RaggedInputs) -> Batch:
    return add_masks({name: pad_ragged(rows) for name, rows in inputs.items()})


def add_masks(padded: dict[str, tuple[tf.Tensor, tf.Tensor]]) -> Batch:
    """Builds a model's batch from each input's padded values and mask."""
    masks = {MASK_NAMES[name]: mask for name, (_, mask) in padded.items() if name in MASK_NAMES}
    return {name: values for name, (values, _) in padded.items()} | masks
