"""R-Drop (Liang et al. 2021): two dropout passes for each example, and a penalty on their KL divergence."""

from keras import ops

from training.objectives.likelihood import LossTerms, compute_likelihood_terms
from zoo.common.types import Batch
from zoo.models.model import Model


def compute_r_drop_loss(model: Model, batch: Batch, smoothing: float, alpha: float) -> LossTerms:
    """Half of the paper's `NLL_1 + NLL_2 + alpha D`, which keeps the scale of a single pass."""
    prediction = model.predict_labels({name: ops.concatenate([x, x]) for name, x in batch.items()}, training=True)
    first, second = ops.split(prediction.logits, 2)
    # D = (KL(p|q) + KL(q|p)) / 2 = (p - q) . (z_p - z_q) / 2, because the softmax normalizers cancel.
    divergence = ops.sum((ops.softmax(first) - ops.softmax(second)) * (first - second), axis=-1) / 2
    disagreement = alpha * ops.sum(divergence * ops.split(prediction.mask, 2)[0])
    terms = compute_likelihood_terms(model, prediction, smoothing) | {"disagreement": disagreement}
    return {name: term / 2 for name, term in terms.items()}
