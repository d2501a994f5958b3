"""Self-critical sequence training: a policy gradient on the model's own outputs (Rennie et al. 2017).

As in Cornia et al. 2020, the outputs come from beam search and the baseline is their mean reward.
"""

from keras import ops

from training.objectives.likelihood import LossTerms
from zoo.common.types import Batch
from zoo.models.model import Model


def compute_self_critical_loss(model: Model, batch: Batch) -> LossTerms:
    """The targets are a source's K outputs, and `reward` [B, K] scores them.

    Only the likelihood is multiplied by the advantage. A negative advantage would otherwise maximize the penalties.
    """
    prediction = model.predict_labels(batch, training=True)
    advantage = ops.reshape(batch["reward"] - ops.mean(batch["reward"], axis=1, keepdims=True), (-1, 1))  # r - b
    terms = {"policy": advantage * prediction.compute_nll(), **model.compute_penalties(prediction, training=True)}
    return {name: ops.sum(term) for name, term in terms.items()}
