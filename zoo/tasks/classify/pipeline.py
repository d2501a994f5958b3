"""The classifier's signatures."""

from functools import partial
from typing import Any

import tensorflow as tf

from zoo.common.errors import InputError
from zoo.common.ragged import gather_rows, get_row_lengths
from zoo.common.types import Batch
from zoo.families.labels import read_sequence_labels
from zoo.families.weights import merge_label_weights
from zoo.inference.length_buckets import MAX_ENCODER_TOKENS, map_encoder_batches, map_length_buckets
from zoo.inference.pipeline import Outputs, Pipeline, make_signature
from zoo.inference.relevance import compute_word_relevance, recompute_word_relevance
from zoo.inference.text_preprocessors import ID_SPEC, RaggedInputs, get_token_counts, make_text_preprocessor, pad_inputs
from zoo.preprocessing.assertions import assert_condition, assert_output_size, assert_text_size, get_max_length
from zoo.primitives.onnx_tracing import model_function
from zoo.storage.run_directory import WORDS_FILE, RunDirectory
from zoo.tasks.classify import DEFAULT_THRESHOLD, LABEL_SEPARATOR, ClassifyRecipe
from zoo.tasks.classify.pairs import tokenize_pairs

LENGTH_LIMIT_MESSAGE = "A text has more words than max_source_length."
MAX_BATCH_WORDS = 8192


class ClassifyPipeline(Pipeline):
    """Raw text, and for pairs a second one -> its label. An empty row gets an empty label, and zero probabilities."""

    recipe: ClassifyRecipe

    def __init__(self, run: RunDirectory, recipe: ClassifyRecipe) -> None:
        super().__init__(run, recipe)
        asset = self.read_asset(WORDS_FILE, "labels") or _read_checkpoint_labels(self.pretrained)
        self.labels = asset["labels"]
        self.preprocessor = make_text_preprocessor(run, recipe)
        self.tokenizer = self.preprocessor.tokenizer
        self.model = self.make_model(labels=len(self.labels), vocabulary_size=self.preprocessor.word_vocabulary_size)
        input_specs = self.preprocessor.input_specs | {"segment_ids": ID_SPEC}
        self.build_model({name: tuple(spec.shape) for name, spec in input_specs.items()})

        self.is_multi_label = asset.get("multi_label", False) if recipe.multi_label == "auto" else recipe.multi_label
        self.thresholds = tf.Variable(asset.get("thresholds", [DEFAULT_THRESHOLD]), trainable=False, shape=[None])
        dtypes = {"text": tf.string} | ({"second_text": tf.string} if self.takes_pairs else {})
        self.signatures = {
            "serving_default": make_signature(
                lambda text, second_text=None: self.classify_texts(text, second_text), **dtypes
            ),
            "attend": make_signature(
                lambda text, second_text=None: self.classify_texts(text, second_text, output_attentions=True), **dtypes
            ),
        }

    @property
    def takes_pairs(self) -> bool:
        # A hub checkpoint does not specify whether it takes pairs, but entailment models always take them.
        is_entailment = any("entail" in label.casefold() for label in self.labels)
        return is_entailment if self.recipe.pairs == "auto" else self.recipe.pairs

    def copy_weights_from(self, other: Any) -> None:
        """A label that `other` also has keeps its weights, whatever its index."""
        labels = [label.casefold() for label in self.labels]
        trained_labels = [label.casefold() for label in other.labels]
        pairs = zip(self.model.to_labels.get_weights(), other.model.to_labels.get_weights(), strict=True)
        head_weights = [merge_label_weights(weights, labels, trained, trained_labels) for weights, trained in pairs]
        super().copy_weights_from(other)
        self.model.to_labels.set_weights(head_weights)

    def separate_words(self, text: tf.Tensor) -> tf.Tensor:
        return self.preprocessor.separate_words(text, is_exact=self.model.has_pretrained_pooling)

    def classify_texts(
        self, text: tf.Tensor, second_text: tf.Tensor | None = None, output_attentions: bool = False
    ) -> Outputs:
        is_pair = second_text is not None
        first = self.separate_words(assert_text_size(text, LENGTH_LIMIT_MESSAGE))
        second = tf.zeros_like(first)
        if is_pair:
            second = self.separate_words(assert_text_size(second_text, LENGTH_LIMIT_MESSAGE))
            message = "text and second_text must have the same number of rows."
            second = assert_condition(second, tf.size(first) == tf.size(second), message)
        outputs = self.run_model(tokenize_pairs(self.preprocessor, first, second), is_pair, output_attentions)
        words = tf.strings.split(first + " " + second)
        outputs |= self.select_labels(outputs.pop("logits"), self.labels, get_row_lengths(words) > 0)
        return outputs | (make_token_outputs(words, tf.strings.split(first)) if output_attentions else {})

    def make_sample_request(self) -> dict[str, list[Any]]:
        return {
            "text": ["It rains.", "", "The dog chased the cat away."],
            "second_text": ["It is wet.", "", "A dog ran."],
        }

    def run_model(self, inputs: RaggedInputs, output_between: bool = False, output_attentions: bool = False) -> Outputs:
        """Checks the limits, and returns `logits`, and optionally `attention`, `relevance` and `between`."""
        lengths = get_row_lengths(inputs["segment_ids"])
        is_within_limit = lengths <= self.recipe.model["max_source_length"]
        token_counts = assert_condition(get_token_counts(inputs), is_within_limit, LENGTH_LIMIT_MESSAGE)
        token_counts = self.preprocessor.assert_token_counts(token_counts)
        if output_attentions:
            max_length = get_max_length(lengths)
            key_count = max_length if output_between else 1
            token_counts = assert_output_size(token_counts, tf.size(lengths), max_length, key_count)

        def classify_rows(rows: tf.Tensor) -> Outputs:
            batch = pad_inputs(gather_rows(inputs, rows))
            if not output_attentions:
                return self._classify_batch(batch)
            explain_batch = partial(self._explain_batch, batch, output_between)
            if not self.preprocessor.uses_subwords:
                return explain_batch(recompute=False)
            # The backward pass keeps every activation, which for a long text would take gigabytes.
            return tf.cond(
                tf.size(batch["token_ids"]) <= MAX_ENCODER_TOKENS,
                lambda: explain_batch(recompute=False),
                lambda: explain_batch(recompute=True),
            )

        if self.preprocessor.uses_subwords:
            outputs = map_encoder_batches(classify_rows, token_counts)
        else:
            outputs = map_length_buckets(classify_rows, token_counts, lambda length: MAX_BATCH_WORDS // length)
        return outputs | {"logits": tf.reshape(outputs["logits"], (tf.size(lengths), len(self.labels)))}

    def select_labels(self, logits: tf.Tensor, labels: list[str], has_text: tf.Tensor) -> Outputs:
        """The outputs of `serving_default`, for `logits` [B, labels]."""
        shape = (tf.size(has_text), len(labels))  # With a static last axis, a server can batch requests.
        probabilities = tf.sigmoid(logits) if self.is_multi_label else tf.nn.softmax(logits)
        probabilities = tf.reshape(tf.where(has_text[:, None], probabilities, 0.0), shape)
        outputs = {"probabilities": probabilities, "labels": tf.broadcast_to(labels, shape)}
        if not self.is_multi_label:
            return outputs | {"label": tf.where(has_text, tf.gather(labels, tf.argmax(probabilities, 1)), "")}
        order = tf.argsort(probabilities, direction="DESCENDING", stable=True)
        is_chosen = tf.gather(probabilities > self.thresholds, order, batch_dims=1)
        chosen = tf.ragged.boolean_mask(tf.gather(labels, order), is_chosen)
        label = tf.strings.reduce_join(chosen, axis=1, separator=LABEL_SEPARATOR)
        return outputs | {"label": label, "chosen_labels": chosen.to_tensor(shape=(None, len(labels)))}

    def compute_explained_score(self, logits: tf.Tensor) -> tf.Tensor:
        """[B]: the function of `logits` [B, labels] whose relevance is reported."""
        is_top = logits == tf.reduce_max(logits, axis=1, keepdims=True)
        if self.is_multi_label:
            return tf.reduce_sum(tf.where(is_top | (tf.sigmoid(logits) > self.thresholds), logits, 0.0), axis=1)
        # The softmax ignores a term that all logits share, so that term is subtracted.
        return tf.reduce_max(logits, axis=1) - tf.reduce_mean(logits, axis=1)

    @model_function("classify")
    def _classify_batch(self, batch: Batch) -> Outputs:
        return {"logits": self.model.predict_logits(batch)}

    @model_function("explain")
    def _explain_batch(self, batch: Batch, output_between: bool, recompute: bool) -> Outputs:
        """If the model has no encoder, its own attention is the relevance."""
        logits, pooled = self.model.classify_batch(batch)
        mask = tf.cast(batch["words_mask"], tf.float32)
        if self.preprocessor.uses_subwords:
            get_relevance = recompute_word_relevance if recompute else compute_word_relevance
            relevance = get_relevance(self.model.encoder, pooled.states, self.compute_explained_score(logits))
        else:
            relevance = tf.reduce_mean(pooled.attention, axis=1)
        outputs = {"logits": logits, "attention": pooled.attention * mask[:, None], "relevance": relevance * mask}
        if output_between and pooled.between is not None:
            outputs["between"] = pooled.between * mask[:, :, None]
        return outputs


def make_token_outputs(words: tf.RaggedTensor, first_words: tf.RaggedTensor) -> Outputs:
    return {
        "tokens": words.to_tensor(),
        "length": get_row_lengths(words),
        "first_length": get_row_lengths(first_words),
    }


def _read_checkpoint_labels(source: Any) -> dict[str, Any]:
    """The equivalent of a run's label asset, for a hub checkpoint's head."""
    labels = read_sequence_labels(source.config)
    problem_type = source.config.get("problem_type")
    is_multi_label = problem_type == "multi_label_classification"
    if problem_type == "regression" or len(labels) < (1 if is_multi_label else 2):
        raise InputError(f"{source.name} is a regression model. Only classifiers are supported.")
    return {"labels": labels, "multi_label": is_multi_label}
