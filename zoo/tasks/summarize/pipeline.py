"""The summarizer's signatures."""

from typing import Any

import tensorflow as tf

from zoo.common.errors import InputError
from zoo.common.ragged import compute_row_offsets, get_row_lengths, pad_ragged
from zoo.inference.length_buckets import map_length_buckets
from zoo.inference.pipeline import Outputs, make_signature
from zoo.preprocessing.assertions import assert_output_size, assert_text_size, get_max_length
from zoo.preprocessing.limits import MAX_TEXT_BYTES
from zoo.primitives.masks import normalize_rows
from zoo.primitives.onnx_tracing import model_function
from zoo.storage.run_directory import RunDirectory
from zoo.tasks.summarize import SummarizeRecipe
from zoo.tasks.summarize.windows import TokenizedTexts, Windows, split_windows, tokenize_sentences
from zoo.tasks.translate.text_to_text import TextToTextPipeline

SIZE_MESSAGE = f"A document has more than {MAX_TEXT_BYTES:,} bytes. Split it."
MIN_WINDOW_TOKENS = 8


class SummarizePipeline(TextToTextPipeline):
    """Raw documents -> summaries. Each window of a document is summarized separately, and gives one line."""

    recipe: SummarizeRecipe
    max_batch_source_tokens = 4096

    def __init__(self, run: RunDirectory, recipe: SummarizeRecipe) -> None:
        super().__init__(run, recipe)
        self.prefix_ids = self.tokenizer.tokenize_string(recipe.prefix)
        self.window_size = self.max_source_length - self.blank_length - len(self.prefix_ids)
        if self.window_size < MIN_WINDOW_TOKENS:
            raise InputError(
                f"max_source_length = {self.max_source_length} leaves fewer than {MIN_WINDOW_TOKENS} tokens for a "
                "window, after the prefix and the special tokens. Increase it."
            )
        self.signatures = {
            "serving_default": make_signature(lambda text: self.summarize_documents(text), text=tf.string),
            "attend": make_signature(lambda text: self.summarize_documents(text, True), text=tf.string),
        }

    def make_sample_request(self) -> dict[str, list[Any]]:
        return {"text": ["a", "", "The dog ran 1 2 3. A cat sat.\n" * 8]}

    def make_windows(self, text: tf.Tensor) -> tuple[TokenizedTexts, Windows]:
        documents = tokenize_sentences(self.tokenizer, text, has_prefix=bool(self.prefix_ids))
        return documents, split_windows(documents, self.window_size)

    def make_sources(self, windows: Windows) -> tf.RaggedTensor:
        """The model's input [N, (S)]: each window's tokens, with the prefix and the special tokens."""
        prefixes = tf.tile(tf.constant([self.prefix_ids], tf.int32), (tf.size(windows.document_indices), 1))
        return self.tokenizer.add_special_ids(tf.concat([prefixes, windows.token_ids], axis=1))

    def summarize_documents(self, text: tf.Tensor, output_attentions: bool = False) -> Outputs:
        documents, windows = self.make_windows(assert_text_size(text, SIZE_MESSAGE))
        sources = self.make_sources(windows)
        document_count = tf.size(text)

        def sum_by_document(values: tf.Tensor) -> tf.Tensor:
            return tf.math.unsorted_segment_sum(values, windows.document_indices, document_count)

        # To reach `min_length` from fewer tokens than that, a model invents content.
        is_short = get_row_lengths(documents.token_ids) < self.recipe.search.min_length
        is_short &= get_row_lengths(documents.token_ids) <= self.window_size
        is_skipped = tf.gather(is_short, windows.document_indices)
        max_lengths = tf.where(is_skipped, 0, self.recipe.search.max_length)
        generated = self.generate_texts(sources, get_row_lengths(sources), max_lengths, self.traced_generate_best)
        normalized = tf.strings.reduce_join(documents.sentences, axis=1, separator=" ")
        lines = tf.strings.regex_replace(generated["text"], r"\s+", " ")
        lines = tf.where(is_skipped, tf.gather(normalized, windows.document_indices), lines)

        summaries = tf.strings.unsorted_segment_join(lines, windows.document_indices, document_count, "\n")
        window_counts = sum_by_document(tf.ones_like(windows.document_indices))
        outputs = {
            "summary": summaries,
            "score": sum_by_document(generated["score"]) / tf.cast(tf.maximum(window_counts, 1), tf.float32),
            "windows": window_counts,
            "truncated": sum_by_document(tf.cast(generated["truncated"], tf.int32)) > 0,
            "unchanged": is_short & (window_counts > 0),
            "unknown": self.tokenizer.find_unknown_characters(normalized, self.tokenizer.encode(normalized, True)),
        }
        return outputs | (self._compute_attentions(documents, windows, sources, lines) if output_attentions else {})

    @model_function("attend")
    def _attend_to_source(self, source: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
        return self.model.teacher_force(self.model.encode(source), target).weights

    def _compute_attentions(
        self, documents: TokenizedTexts, windows: Windows, sources: tf.RaggedTensor, lines: tf.Tensor
    ) -> Outputs:
        """The cross-attention between sentences, from a teacher-forced pass over each window's line of the summary.

        The weights of a summary sentence's tokens are summed within each source sentence, and normalized. Special
        tokens and the prefix belong to no sentence.
        """
        summaries = tokenize_sentences(self.tokenizer.target_tokenizer, lines)
        targets = self.tokenizer.add_special_ids(summaries.token_ids)
        source_lengths = get_row_lengths(sources)
        leading_count = len(self.tokenizer.leading_ids)

        def compute_batch_attention(rows: tf.Tensor) -> Outputs:
            source = self.pad_sources(sources, source_lengths, rows)
            target = self.pad_sources(targets, get_row_lengths(targets), rows)
            weights = self._attend_to_source(source, target)
            queries = _make_membership(summaries.sentence_indices, rows, leading_count, tf.shape(target)[1])
            keys = _make_membership(
                windows.sentence_indices, rows, leading_count + len(self.prefix_ids), tf.shape(source)[1]
            )
            return {
                "weights": normalize_rows(tf.matmul(queries, tf.cast(weights, tf.float32), transpose_a=True) @ keys)
            }

        blocks = map_length_buckets(compute_batch_attention, source_lengths, lambda length: 1024 // length)["weights"]

        # Each window's block goes to the rows of its line and the columns of its sentences.
        document_indices = windows.document_indices
        document_count = documents.sentences.nrows(tf.int32)
        sentence_counts = get_row_lengths(summaries.sentences)
        lengths = tf.math.unsorted_segment_sum(sentence_counts, document_indices, document_count)
        source_sentences, _ = pad_ragged(documents.sentences)
        sentences, _ = pad_ragged(tf.RaggedTensor.from_row_lengths(summaries.sentences.values, lengths, validate=False))
        first_rows = compute_row_offsets(sentence_counts, document_indices)
        first_columns = tf.gather(windows.sentence_indices.values, windows.sentence_indices.row_starts())
        first_columns -= tf.cast(tf.gather(documents.sentences.row_starts(), document_indices), tf.int32)
        origins = tf.stack([document_indices, first_rows, first_columns], axis=1)
        indices = tf.cast(tf.where(blocks > 0), tf.int32)
        shape = tf.stack([document_count, tf.shape(sentences)[1], tf.shape(source_sentences)[1]])
        attention = tf.scatter_nd(
            tf.gather(origins, indices[:, 0]) + indices * [0, 1, 1],
            tf.gather_nd(blocks, indices),
            assert_output_size(shape, *tf.unstack(shape)),
        )
        return {
            "sentences": sentences,
            "length": lengths,
            "source_sentences": source_sentences,
            "source_length": get_row_lengths(documents.sentences),
            "attention": attention,
        }


def _make_membership(sentence_indices: tf.RaggedTensor, rows: tf.Tensor, offset: int, width: tf.Tensor) -> tf.Tensor:
    """[rows, width, sentences]: 1 where the token at a position, counted from `offset`, is in a row's n-th sentence."""
    indices = tf.gather(sentence_indices, rows)
    indices = indices.with_values(indices.values - tf.gather(tf.reduce_min(indices, axis=1), indices.value_rowids()))
    padded = indices.to_tensor(-1, shape=tf.stack([tf.size(rows), width - offset]))
    return tf.one_hot(tf.pad(padded, ((0, 0), (offset, 0)), constant_values=-1), get_max_length(indices.values) + 1)
