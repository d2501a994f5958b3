"""A frozen backbone's word states, computed once per sentence and shared by its predicates."""

import dataclasses
import hashlib
import math
from typing import Any

import numpy as np
import tensorflow as tf

from training.data.batches import BatchShape
from training.data.feature_cache import CacheEntry, FeatureCache
from training.data.sequences import PADDING_INDEX
from zoo.common.batching import bucket_by_length
from zoo.common.types import NO_PREDICATE
from zoo.inference.pipeline import Outputs
from zoo.primitives.masks import count_tokens
from zoo.tasks.tagging.predictor import TaggingPredictor


class CachedSentences(FeatureCache):
    """Implements the interface of `TokenizedTexts`. The constructor encodes the `sentences` that are not yet cached."""

    def __init__(self, pipeline: Any, sentences: list[str]) -> None:
        super().__init__("words-1", pipeline.preprocessor.fingerprint)
        self.word_shape = tuple(pipeline.preprocessor.input_specs["states"].shape[2:])
        self.digests = [hashlib.sha256(sentence.encode()).hexdigest() for sentence in sentences]
        self.word_counts = np.array([_count_words(sentence) for sentence in sentences])
        self.subword_counts = np.zeros_like(self.word_counts)

        def compute_states(batch: list[str]) -> list[np.ndarray]:
            states = pipeline.encode_sentences(tf.constant(batch))["states"].numpy()
            return [row[: _count_words(sentence)] for sentence, row in zip(batch, states, strict=True)]

        bytes_per_word = 2 * math.prod(self.word_shape)
        distinct = dict(zip(sentences, self.digests, strict=True))
        entries = [CacheEntry(digest, text, bytes_per_word * _count_words(text)) for text, digest in distinct.items()]
        batches = ([entries[index] for index in indices] for indices in bucket_by_length(list(distinct)))
        self.fill_entries(batches, compute_states, "Encoding sentences", len(entries))

    def load_batch(self, indices: np.ndarray, shape: BatchShape) -> dict[str, np.ndarray]:
        states = np.zeros((len(indices), shape.target_length, *self.word_shape), np.float16)
        for row in np.flatnonzero(indices != PADDING_INDEX):
            self.read_into(self.digests[indices[row]], states[row])
        word_counts = np.where(indices == PADDING_INDEX, 0, self.word_counts[indices])
        return {"states": states, "words_mask": np.arange(shape.target_length) < word_counts[:, None]}


def use_cached_states(predictor: TaggingPredictor, sentences: list[tuple[str, ...]]) -> TaggingPredictor:
    """Return a predictor for `sentences` that reads their states from the cache."""
    pipeline = predictor.live_pipeline
    texts = ["", *map(" ".join, sentences)]
    cache = CachedSentences(pipeline, texts)
    text_indices = {text.encode(): index for index, text in enumerate(texts)}

    def load_inputs(sentence: tf.Tensor) -> Outputs:
        indices = np.array([text_indices[text] for text in sentence.numpy()])
        return cache.load_batch(indices, BatchShape(1, 0, cache.word_counts[indices].max(initial=1)))

    def tag_sentences(sentence: tf.Tensor, predicate: tf.Tensor = None) -> Outputs:
        inputs = load_inputs(sentence)
        inputs["predicate"] = tf.fill([len(sentence)], NO_PREDICATE) if predicate is None else predicate
        mask = inputs["words_mask"]
        return {**pipeline.decode_tags(pipeline.compute_logits(inputs), mask), "length": count_tokens(mask)}

    def find_predicates(sentence: tf.Tensor) -> Outputs:
        return {"is_predicate": pipeline.predict_predicates(load_inputs(sentence))}

    signatures: dict[str, Any] = {"serving_default": tag_sentences}
    if predictor.has_predicates:
        signatures["find_predicates"] = find_predicates
    return dataclasses.replace(predictor, signatures=signatures)


def _count_words(sentence: str) -> int:
    return len(sentence.split(" ")) if sentence else 0
