"""Fitting a model's linear head to its frozen embeddings."""

from typing import Any, NamedTuple

import numpy as np

from training.common.console import track_progress
from training.data.batches import BucketBatchSampler, Examples
from training.tasks.classify.linear_probe import LinearProbe
from zoo.inference.length_buckets import MAX_ENCODER_TOKENS
from zoo.inference.pipeline import trace_function
from zoo.tasks.classify.pipeline import ClassifyPipeline

NAME_SCALE = 6.0  # A label's weights start as the embedding of its name, times this.
VARIANCES = (3.0, 30.0, 300.0)  # of the prior on each weight: scikit-learn's C
DEFAULT_VARIANCE = 30.0
MIN_VALIDATION_COUNT = 50  # With fewer examples, the variance is not selected.


class EmbeddedExamples(NamedTuple):
    embeddings: np.ndarray  # [N, D]
    targets: np.ndarray  # [N, labels], 0 or 1


class LinearHead:
    def __init__(self, pipeline: ClassifyPipeline) -> None:
        self.pipeline = pipeline
        self.layer = pipeline.model.to_labels
        self._embed_batch: Any = None

    def embed_examples(self, examples: Examples) -> EmbeddedExamples:
        sampler = BucketBatchSampler(examples, MAX_ENCODER_TOKENS // 4)
        model = self.pipeline.model
        self._embed_batch = self._embed_batch or trace_function(
            lambda batch: model.classify_batch(batch)[1].features, sampler.spec
        )
        chunks = []
        with track_progress("Embedding", sampler.steps_per_epoch) as advance_progress:
            for batch in map(sampler.get_batch, range(sampler.steps_per_epoch)):
                targets = batch.get("label_indicators")
                if targets is None:
                    targets = batch["labels"] == np.arange(self.layer.units)
                is_example = batch["words_mask"].any(axis=1)
                chunks.append((self._embed_batch(batch).numpy()[is_example], targets[is_example]))
                advance_progress(1)
        return EmbeddedExamples(*(np.concatenate(arrays, dtype=np.float32) for arrays in zip(*chunks, strict=True)))

    def initialize_from_names(self, names: Examples, keeps_trained: bool) -> None:
        """Set each label's weights to the embedding of its one example in `names`.

        Args:
            keeps_trained: whether to skip the labels that have nonzero weights, as those of an initial model do.
        """
        kernel, bias = (weights * keeps_trained for weights in self.layer.get_weights())
        embeddings, targets = self.embed_examples(names)
        self.layer.set_weights([np.where(kernel.any(axis=0), kernel, NAME_SCALE * embeddings.T @ targets), bias])

    def fit_examples(self, training: Examples, validation: Examples | None) -> None:
        """Fit a linear probe that is regularized toward the current weights. `validation` selects the variance."""
        prior = LinearProbe(np.vstack(self.layer.get_weights()), self.pipeline.is_multi_label)
        embedded = self.embed_examples(training)
        if validation and len(validation.shapes) >= MIN_VALIDATION_COUNT:
            held_out = self.embed_examples(validation)
            probes = (prior.fit_examples(*embedded, variance) for variance in VARIANCES)
            probe = min(probes, key=lambda probe: probe.compute_loss(*held_out)[0])
        else:
            probe = prior.fit_examples(*embedded, DEFAULT_VARIANCE)
        self.layer.set_weights([probe.weights[:-1], probe.weights[-1]])
