"""The signatures of extractive question answering."""

from typing import Any

import tensorflow as tf

from zoo.common.errors import InputError
from zoo.common.types import Batch
from zoo.inference.length_buckets import map_encoder_batches
from zoo.inference.pipeline import Outputs, Pipeline, make_signature
from zoo.inference.relevance import compute_relevance
from zoo.models.span_extractor import NO_ANSWER_POSITION
from zoo.preprocessing.assertions import assert_condition, assert_request_size
from zoo.primitives.masks import normalize_rows
from zoo.primitives.onnx_tracing import model_function
from zoo.storage.run_directory import RunDirectory
from zoo.tasks.qa import DEFAULT_MAX_ANSWER_LENGTH, QaRecipe
from zoo.tasks.qa.spans import select_spans, select_windows
from zoo.tasks.qa.windows import QuestionWindows
from zoo.tasks.qa.words import group_words

CONTEXT_LIMIT_MESSAGE = "A context has more characters than max_source_length."
QUESTION_LIMIT_MESSAGE = (
    "A question has more tokens than half of a window. Shorten it, or check that it is not the context."
)


class QaPipeline(Pipeline):
    """A question and a context -> the span that answers it. No answer is an empty one, with `start` and `end` 0."""

    recipe: QaRecipe

    def __init__(self, run: RunDirectory, recipe: QaRecipe) -> None:
        super().__init__(run, recipe)
        if not self.pretrained:
            raise InputError("The task qa requires the setting `pretrained`, the name of a text encoder.")
        self.tokenizer = self.pretrained.load_tokenizer()
        self.model = self.make_model()
        self.build_model({"token_ids": (None, None), "padding_mask": (None, None), "context_start": (None,)})
        self.window_length = min(recipe.window, self.model.encoder.max_length)
        dtypes = {"question": tf.string, "context": tf.string}
        self.signatures = {
            "serving_default": make_signature(lambda question, context: self.find_answers(question, context), **dtypes),
            "attend": make_signature(
                lambda question, context: self.find_answers(question, context, output_attentions=True), **dtypes
            ),
        }

    def split_windows(self, question: tf.Tensor, context: tf.Tensor) -> QuestionWindows:
        return QuestionWindows(self.tokenizer, question, context, self.window_length, self.recipe.overlap)

    def find_answers(self, question: tf.Tensor, context: tf.Tensor, output_attentions: bool = False) -> Outputs:
        windows = self.split_windows(*self._validate_inputs(question, context))
        lengths = assert_condition(windows.lengths, windows.is_valid, QUESTION_LIMIT_MESSAGE)
        spans = map_encoder_batches(lambda indices: self._find_spans(windows, indices), lengths)
        best_indices = select_windows(spans["priority"], windows.rows, tf.size(question))
        spans = {name: tf.gather(values, best_indices) for name, values in spans.items()}
        is_blank = windows.is_blank
        positions = tf.where(is_blank[:, None], NO_ANSWER_POSITION, tf.reshape(spans["positions"], (-1, 2)))
        has_answer = positions[:, 0] != NO_ANSWER_POSITION
        start = tf.where(has_answer, spans["start"], windows.context_offsets)
        end = tf.where(has_answer, spans["end"], windows.context_offsets)
        outputs = {
            "answer": tf.ensure_shape(windows.extract_texts(start, end), [None]),
            "start": start - windows.context_offsets,
            "end": end - windows.context_offsets,
            "score": tf.where(is_blank, 0.0, spans["score"]),
        }
        if output_attentions:  # Only the selected windows are differentiated, so a long context costs no more.
            outputs |= map_encoder_batches(
                lambda rows: self._explain_spans(windows, tf.gather(best_indices, rows), tf.gather(positions, rows)),
                tf.gather(lengths, best_indices),
            )
        return outputs

    def make_sample_request(self) -> dict[str, list[Any]]:
        return {
            "question": ["Who ran?", "", "Where is the cat?"],
            "context": ["A dog ran.", "", "It rains, so the cat sleeps in the kitchen."],
        }

    def _validate_inputs(self, question: tf.Tensor, context: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        message = "question and context must have the same number of rows."
        question = assert_condition(assert_request_size(question), tf.size(question) == tf.size(context), message)
        is_within_limit = tf.strings.length(context, "UTF8_CHAR") <= self.recipe.model["max_source_length"]
        return question, assert_request_size(assert_condition(context, is_within_limit, CONTEXT_LIMIT_MESSAGE))

    def _find_spans(self, windows: QuestionWindows, window_indices: tf.Tensor) -> Outputs:
        batch = windows.make_batch(window_indices)
        logits = self._compute_logits(batch.inputs)
        # Training replaces "auto" with a value from its data, so it remains only for a hub checkpoint.
        max_length = self.recipe.max_answer_length
        max_length = DEFAULT_MAX_ANSWER_LENGTH if max_length == "auto" else max_length
        return select_spans(logits, batch, max_length, allows_no_answer=self.recipe.no_answer is not False)

    def _explain_spans(self, windows: QuestionWindows, window_indices: tf.Tensor, positions: tf.Tensor) -> Outputs:
        """Each window's words, their relevance to the span at `positions` [N, 2], and the attention of its ends."""
        batch = windows.make_batch(window_indices)
        by_token = self._explain_logits(batch.inputs, positions)
        membership, words, length, question_length = group_words(windows, batch)
        return {
            "tokens": tf.ensure_shape(words, [None, None]),
            "length": length,
            "question_length": question_length,
            "relevance": normalize_rows(tf.einsum("ns,nst->nt", by_token["relevance"], membership)),
            "attention": normalize_rows(tf.einsum("nlhqs,nst->nlhqt", by_token["attention"], membership)),
        }

    @model_function("score_tokens")
    def _compute_logits(self, inputs: Batch) -> tf.Tensor:
        return self.model.score_tokens(inputs)[0]

    @model_function("explain")
    def _explain_logits(self, inputs: Batch, positions: tf.Tensor) -> Outputs:
        encoder = self.model.encoder
        logits, output = self.model.score_tokens(inputs)
        relevance = compute_relevance(encoder, output, tf.gather(logits, positions, batch_dims=2))
        attentions = [
            tf.gather(encoder.expand_attention(weights, index, tf.shape(logits)[2]), positions, axis=2, batch_dims=1)
            for index, weights in enumerate(output.attentions)
        ]
        return {"relevance": relevance, "attention": tf.stack(attentions, axis=1)}
