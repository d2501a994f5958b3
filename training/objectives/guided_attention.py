"""Guided attention (Liu et al. 2017): a supervised loss on the attention weights of some decoding steps."""

from keras import ops

from training.objectives.likelihood import LossTerms, compute_likelihood_terms
from zoo.common.types import Batch
from zoo.models.model import Model


def compute_guided_attention_loss(model: Model, batch: Batch, smoothing: float, weight: float) -> LossTerms:
    """`guide` [N, T, S] is each source position's target weight at a step. It is all zero at an unguided step."""
    prediction = model.predict_labels(batch, training=True)
    overlap = ops.sum(prediction.attention * batch["guide"], axis=-1)
    is_guided = ops.max(batch["guide"], axis=-1) > 0
    guidance = -ops.sum(ops.where(is_guided, ops.log(overlap + 1e-6), 0.0))  # -log sum_s a_ts g_ts
    return compute_likelihood_terms(model, prediction, smoothing) | {"guidance": weight * guidance}
