"""Scoring the current weights on the validation split."""

from collections.abc import Callable
from functools import cached_property

import tensorflow as tf

from training.common.console import format_scores, log_message
from training.core.task import Scores, Task
from training.data.batches import BucketBatchSampler
from training.data.splits import VALIDATION
from zoo.inference.pipeline import trace_function
from zoo.inference.predictor import Predictor


class Validator:
    def __init__(self, task: Task, predictor: Predictor) -> None:
        self.task = task
        self.predictor = predictor

    def __call__(self) -> Scores:
        """The task's metrics on decoded outputs, and the teacher-forced `loss` if training minimizes that."""
        scores = self.task.compute_scores(self.predictor, VALIDATION)
        return scores | {"loss": self._loss_function()} if self._loss_function else scores

    @cached_property
    def _loss_function(self) -> Callable[[], float] | None:
        examples = self.task.make_validation_examples(self.predictor)
        if not examples:
            return None
        recipe = self.predictor.recipe
        model = self.predictor.live_pipeline.model
        sampler = BucketBatchSampler(examples, recipe.device_tokens or recipe.batch_tokens)
        sum_nll = trace_function(lambda batch: tf.reduce_sum(model.predict_labels(batch).compute_nll()), sampler.spec)

        def compute_loss() -> float:
            total = sum(sum_nll(sampler.get_batch(step)) for step in range(sampler.steps_per_epoch))
            return float(total) / int(examples.token_counts.sum())

        return compute_loss


def log_validation(label: str, scores: Scores, is_best: bool) -> None:
    suffix = "  (best)" if is_best else ""
    log_message(f"{label}  validation  {format_scores(scores)}{suffix}")
