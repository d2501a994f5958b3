"""Maximum likelihood with label smoothing, plus the model's penalty terms."""

from collections.abc import Callable

from keras import ops

from zoo.common.types import Batch, Tensor
from zoo.models.model import Model, Prediction

LossTerms = dict[str, Tensor]  # Each is summed over the batch.
Objective = Callable[[Model, Batch], LossTerms]


def compute_likelihood_loss(model: Model, batch: Batch, smoothing: float) -> LossTerms:
    return compute_likelihood_terms(model, model.predict_labels(batch, training=True), smoothing)


def compute_likelihood_terms(model: Model, prediction: Prediction, smoothing: float) -> LossTerms:
    nll = prediction.compute_nll()
    terms = {"cross_entropy": nll, **model.compute_penalties(prediction, training=True)}
    if smoothing:
        # With smoothing e: (1 - e) nll + e mean(-log p) = nll + e (z_y - mean z).
        label_logits = ops.take_along_axis(prediction.logits, prediction.labels[..., None], axis=-1)[..., 0]
        terms["label_smoothing"] = smoothing * (label_logits - ops.mean(prediction.logits, axis=-1)) * prediction.mask
    return {name: ops.sum(term) for name, term in terms.items()}
