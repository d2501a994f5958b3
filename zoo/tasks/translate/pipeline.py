"""The translator's signatures."""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from zoo.common.ragged import get_row_lengths
from zoo.generation.beam_search import Hypotheses
from zoo.inference.length_buckets import map_length_buckets
from zoo.inference.pipeline import Outputs, make_signature
from zoo.preprocessing.assertions import assert_condition, assert_output_size, assert_text_size, get_max_length
from zoo.primitives.masks import count_tokens
from zoo.primitives.onnx_tracing import model_function
from zoo.storage.run_directory import RunDirectory
from zoo.tasks.translate import LENGTHS_FILE, TranslateRecipe
from zoo.tasks.translate.literals import PLACEHOLDER, Literals
from zoo.tasks.translate.sentences import SentenceJoiner, split_lines, split_sentences
from zoo.tasks.translate.text_to_text import SearchFunction, TextToTextPipeline
from zoo.tokenizers.normalization import normalize_text

COMPILED_WIDTHS = (16, 24, 32, 64)  # A longer source is rare and gains little, so it is not compiled.


class Sentences(NamedTuple):
    """A request's N sentences."""

    joiner: SentenceJoiner
    text: tf.Tensor  # [N], the model's input
    token_ids: tf.RaggedTensor
    lengths: tf.Tensor  # [N], counting the special tokens
    original: tf.Tensor  # [N], without the prefix and with its literals
    postprocess: Callable[[tf.Tensor], tf.Tensor] = tf.identity  # the model's outputs [N] -> the translations


class TranslatePipeline(TextToTextPipeline):
    """Raw text -> raw text. A blank input gives an empty output.

    A model that was trained on single sentences would drop parts of a longer text, so it gets one sentence at a time.
    """

    recipe: TranslateRecipe

    def __init__(self, run: RunDirectory, recipe: TranslateRecipe) -> None:
        super().__init__(run, recipe)
        default_limits = {"ratio": 0, "slack": self.recipe.search.max_length}
        self.length_limits = self.read_asset(LENGTHS_FILE, "ratio", "slack") or default_limits
        self.signatures = {
            "serving_default": make_signature(lambda text: self.translate_texts(text), text=tf.string),
            "attend": make_signature(self.translate_with_attention, text=tf.string),
        }
        self.compiled_signatures = {
            "serving_default": make_signature(lambda text: self.translate_texts(text, use_xla=True), text=tf.string)
        }
        self.translate_n_best = make_signature(self._translate_n_best, text=tf.string)
        self.compute_forced_attention = make_signature(
            self._compute_forced_attention, text=tf.string, translation=tf.string
        )

    def translate_texts(self, text: tf.Tensor, use_xla: bool = False) -> Outputs:
        sentences = self._split_texts(text)
        search = self._generate_in_buckets if use_xla else self.traced_generate_best
        return self._join_outputs(sentences, self._generate_text(sentences, search))

    def translate_with_attention(self, text: tf.Tensor) -> Outputs:
        sentences = self._split_texts(text)
        joiner = sentences.joiner
        # A text's maps are about the square of its source length, so most oversized requests fail before the search.
        size = get_max_length(joiner.sum_by_text(sentences.lengths))
        source_lengths = assert_output_size(sentences.lengths, tf.size(text), self.map_count, size, size)
        sentences = sentences._replace(lengths=source_lengths)
        outputs = self._generate_text(sentences, self.traced_generate_best, output_ids=True)
        lengths = count_tokens(outputs["token_ids"] != self.tokenizer.special_ids.pad)
        size = tf.maximum(size, get_max_length(joiner.sum_by_text(lengths)))
        token_ids = assert_output_size(outputs["token_ids"], tf.size(text), self.map_count, size, size)

        def compute_batch_attentions(rows: tf.Tensor) -> Outputs:
            source = self.pad_sources(sentences.token_ids, source_lengths, rows)
            return self.convert_attended_ids(self._attend_to_source(source, tf.gather(token_ids, rows)))

        maps = map_length_buckets(
            compute_batch_attentions, source_lengths, lambda length: tf.minimum(2048 // length, 32)
        )
        tokens = maps.pop("tokens")
        del maps["length"]
        axes = {"encoder_attention": (source_lengths, source_lengths), "decoder_attention": (lengths, lengths)}
        return self._join_outputs(sentences, outputs) | {
            "source_tokens": joiner.join_tokens(self.tokenizer.split_tokens(sentences.text), source_lengths),
            "source_length": joiner.sum_by_text(source_lengths),
            "tokens": joiner.join_tokens(tokens, lengths),
            "length": joiner.sum_by_text(lengths),
            **{kind: joiner.join_attention(maps[kind], *axes.get(kind, (lengths, source_lengths))) for kind in maps},
        }

    @property
    def map_count(self) -> int:
        """The number of attention maps for each text. A decoder block has two for each head."""
        blocks = [*getattr(self.model.encoder, "blocks", ()), *2 * list(getattr(self.model.decoder, "blocks", ()))]
        return 1 + sum(block.self_attention.heads for block in blocks)

    def make_sample_request(self) -> dict[str, list[Any]]:
        return {"text": ["a", "", "1 2 3, a b c"]}

    def make_compiled_requests(self) -> list[dict[str, list[Any]]]:
        texts = [" ".join("a" * word_count) for word_count in range(1, COMPILED_WIDTHS[-1])]
        token_ids = map(self.tokenizer.tokenize_string, map(self.recipe.add_prefix, texts))
        lengths = {text: len(ids) + self.blank_length for text, ids in zip(texts, token_ids, strict=True)}
        limits = [min(width, self.max_source_length) for width in COMPILED_WIDTHS]
        by_width = [[text for text in texts if lengths[text] <= limit] for limit in limits]
        # With a much longer row, the blank row forms a separate batch, which compiles the narrowest shape.
        return [{"text": [fitting[-1], ""]} for fitting in by_width if fitting]

    @model_function("attend")
    def _attend_to_source(self, source: tf.Tensor, target: tf.Tensor) -> Outputs:
        return self.compute_attentions(self.model.encode(source), target)

    def _generate_text(
        self, sentences: Sentences, search: SearchFunction, output_ids: bool = False, n_best: bool = False
    ) -> Outputs:
        """Each sentence's translation. With `n_best`, `text` and `score` have an axis for the hypotheses."""
        max_lengths = self._compute_max_lengths(sentences.lengths)
        return self.generate_texts(sentences.token_ids, sentences.lengths, max_lengths, search, output_ids, n_best)

    def _generate_in_buckets(self, source: tf.Tensor, max_lengths: tf.Tensor) -> Hypotheses:
        """`generate_compiled`, with the source padded to one of `COMPILED_WIDTHS`."""
        bucket = tf.searchsorted(tf.constant(COMPILED_WIDTHS), tf.shape(source)[1:])[0]

        def pad_source() -> tf.Tensor:
            padding = tf.gather(COMPILED_WIDTHS, bucket) - tf.shape(source)[1]
            return tf.pad(source, ((0, 0), (0, padding)), constant_values=self.tokenizer.special_ids.pad)

        def get_stages(padded_source: tf.Tensor) -> list[tf.Tensor]:
            """Most translations are about as long as their source, so the first stage has that length."""
            width = tf.shape(padded_source)[1]
            max_length = self._compute_max_lengths(width)
            return [tf.minimum(width + 2, max_length), max_length]

        return self.generate_compiled(source, max_lengths, bucket < len(COMPILED_WIDTHS), pad_source, get_stages)

    def _translate_n_best(self, text: tf.Tensor) -> Outputs:
        """A text's k-th translation joins the k-th of each of its sentences."""

        def generate_hypotheses(source: tf.Tensor, max_lengths: tf.Tensor) -> Hypotheses:
            return self.generate_tokens(self.model.encode(source), max_lengths)

        sentences = self._split_texts(text)
        return self._join_outputs(sentences, self._generate_text(sentences, generate_hypotheses, n_best=True))

    def _compute_forced_attention(self, text: tf.Tensor, translation: tf.Tensor) -> Outputs:
        memory = self.model.encode(self.tokenizer.encode_to_padded_ids(self._add_prefix(text)))
        target = self.tokenizer.target_tokenizer.encode_to_padded_ids(translation)
        return dict(self.model.compute_attention_maps(memory, target))

    def _join_outputs(self, sentences: Sentences, outputs: Outputs) -> Outputs:
        joiner = sentences.joiner
        if outputs["text"].shape.rank == 1:
            best = translations = sentences.postprocess(outputs["text"])
        else:
            by_rank = tf.map_fn(sentences.postprocess, tf.transpose(outputs["text"]))
            best = by_rank[0]
            translations = tf.transpose(by_rank)
        is_unchanged = (best == sentences.original) & (sentences.lengths > self.blank_length)
        return {
            "translation": joiner.join_sentences(translations),
            "untranslated": joiner.sum_by_text(tf.cast(is_unchanged, tf.int32)) > 0,
            "score": joiner.sum_by_text(outputs["score"]),
            "unknown": joiner.join_characters(
                self.tokenizer.find_unknown_characters(sentences.text, sentences.token_ids)
            ),
            "truncated": joiner.sum_by_text(tf.cast(outputs["truncated"], tf.int32)) > 0,
        }

    def _split_texts(self, text: tf.Tensor) -> Sentences:
        text = assert_text_size(text, self._length_message)
        by_sentence = self.recipe.by_sentence is True
        if by_sentence or self.recipe.copies_literals:
            lines, prefixes = split_lines(text, has_list_markers=self.recipe.copies_literals)
        else:
            lines = _make_singleton_rows(normalize_text(text))
            prefixes = tf.zeros_like(text)
        by_line = split_sentences(lines.values) if by_sentence else _make_singleton_rows(lines.values)
        sentences = self._tokenize_sentences(SentenceJoiner(by_line, lines, prefixes), by_line.values)
        return self._protect_literals(sentences) if self.recipe.copies_literals else sentences

    def _tokenize_sentences(self, joiner: SentenceJoiner, original: tf.Tensor) -> Sentences:
        """Lengths are checked here, before anything is padded."""
        text = self._add_prefix(original)
        token_ids = self.tokenizer.encode(text, is_normalized=True)
        lengths = get_row_lengths(token_ids)
        lengths = assert_condition(
            lengths, joiner.sum_by_text(lengths - 1) < self.max_source_length, self._length_message
        )
        return Sentences(joiner, text, token_ids, lengths, original)

    def _protect_literals(self, sentences: Sentences) -> Sentences:
        """A sentence with literals is first translated unchanged. If one is lost, it is retried with placeholders.

        If the model drops a placeholder too, it has usually hallucinated, so the first translation is kept.
        """
        has_placeholders = self.tokenizer.special_ids.unknown not in self.tokenizer.tokenize_string(PLACEHOLDER)
        literals = Literals(sentences.original, has_placeholders)

        def translate_rows(candidates: Sentences, is_selected: tf.Tensor) -> tf.Tensor:
            # A source of that length counts as blank, and takes no step.
            candidates = candidates._replace(lengths=tf.where(is_selected, candidates.lengths, self.blank_length))
            return self._generate_text(candidates, self.traced_generate_best)["text"]

        def find_incomplete_rows() -> tf.Tensor:
            return has_literals & literals.find_incomplete_rows(translate_rows(sentences, has_literals))

        def mask_literals() -> tuple[tf.Tensor, tf.Tensor]:
            masked = literals.mask_sentences()
            if not has_placeholders:
                return masked, is_incomplete
            outputs = translate_rows(self._tokenize_sentences(sentences.joiner, masked), is_incomplete)
            return masked, is_incomplete & ~literals.find_dropped_placeholders(outputs)

        def postprocess_outputs(outputs: tf.Tensor) -> tf.Tensor:
            def restore_literals() -> tf.Tensor:
                return tf.where(
                    is_masked, literals.restore_literals(outputs), literals.append_missing_literals(outputs)
                )

            restored = tf.cond(tf.reduce_any(is_incomplete), restore_literals, lambda: outputs)
            return tf.where(literals.has_words, tf.where(is_incomplete, restored, outputs), sentences.original)

        has_literals = literals.has_words & (literals.counts > 0)
        is_incomplete = tf.cond(tf.reduce_any(has_literals), find_incomplete_rows, lambda: has_literals)
        masked, is_masked = tf.cond(
            tf.reduce_any(is_incomplete), mask_literals, lambda: (sentences.original, is_incomplete)
        )
        text = tf.where(literals.has_words, tf.where(is_masked, masked, sentences.original), "")
        with tf.control_dependencies([sentences.lengths]):  # The limit applies to the text before masking.
            protected = self._tokenize_sentences(sentences.joiner, tf.identity(text))
        return protected._replace(original=sentences.original, postprocess=postprocess_outputs)

    def _add_prefix(self, text: tf.Tensor) -> tf.Tensor:
        """A blank text stays blank."""
        return tf.where(text == "", "", self.recipe.add_prefix(text)) if self.recipe.prefix else text

    def _compute_max_lengths(self, source_lengths: tf.Tensor) -> tf.Tensor:
        """The maximum number of tokens to generate for each source. A blank source has none."""
        limits = self.length_limits["ratio"] * tf.cast(source_lengths, tf.float32) + self.length_limits["slack"]
        max_lengths = tf.minimum(tf.cast(limits, tf.int32), self.recipe.search.max_length)
        return tf.where(source_lengths == self.blank_length, 0, max_lengths)

    @property
    def _length_message(self) -> str:
        return f"A source is longer than max_source_length, {self.max_source_length} tokens."


def _make_singleton_rows(values: tf.Tensor) -> tf.RaggedTensor:
    return tf.RaggedTensor.from_row_splits(values, tf.range(tf.size(values, tf.int64) + 1), validate=False)
