from typing import Any

import keras
from keras import ops

from zoo.attention.attention import Attention, AttentionOutput
from zoo.attention.wrapper import AttentionWrapper
from zoo.common.types import Tensor

MIN_WEIGHT = 1e-30  # keeps the logarithm of a masked weight finite


@keras.saving.register_keras_serializable("zoo")
class HardAttention(AttentionWrapper):
    """Reads one position, sampled from the weights of any attention layer (Xu et al. 2015, section 4.1).

    With `MultiHeadAttention`, each head samples independently.

    Args:
        attention: the layer that computes the weights.
        seed: the random seed for sampling.
        straight_through: whether to pass the sample's gradient to the weights (Bengio et al. 2013), so that any loss
            trains the score. Disable it to train by REINFORCE alone, as the paper does: add
            `-stop_gradient(reward - baseline) * log_prob` to the loss.

    Call args:
        sample: true to sample, false for the expected context; a scalar or [B, T]. Defaults to `training`.
        The others are those of `Attention`.

    Example:
        >>> from zoo.attention import DotAttention
        >>> query, values = ops.zeros((1, 1, 1)), ops.reshape(ops.arange(4.0), (1, 4, 1))
        >>> float(HardAttention(DotAttention())(query, values, sample=True).context[0, 0, 0]) in (0, 1, 2, 3)
        True
    """

    def __init__(
        self, attention: Attention, seed: int | None = None, straight_through: bool = True, **kwargs: Any
    ) -> None:
        super().__init__(attention, **kwargs)
        self.seed = seed
        self.seed_generator = keras.random.SeedGenerator(seed)
        self.straight_through = straight_through

    def sample_positions(self, log_weights: Tensor) -> Tensor:
        """[..., S] -> a position for each query, [...]."""
        rows = ops.reshape(log_weights, (-1, ops.shape(log_weights)[-1]))
        return ops.reshape(keras.random.categorical(rows, 1, seed=self.seed_generator), ops.shape(log_weights)[:-1])

    def read_values(
        self, weights: Tensor, values: Tensor, training: bool = False, sample: Tensor | None = None
    ) -> AttentionOutput:
        sample = bool(training) if sample is None else sample
        if sample is False:
            return super().read_values(weights, values, training)
        log_weights = ops.log(ops.maximum(weights, MIN_WEIGHT))
        positions = self.sample_positions(log_weights)  # s ~ Multinoulli(a)
        one_hot = ops.one_hot(positions, ops.shape(weights)[-1], dtype="float32")
        one_hot = ops.where(weights > 0, one_hot, 0.0)  # A fully masked row has a zero context.
        log_prob = ops.sum(one_hot * log_weights, axis=-1)
        if self.straight_through:
            one_hot += weights - ops.stop_gradient(weights)
        has_heads = len(weights.shape) == 4
        if has_heads:
            log_prob = ops.sum(log_prob, axis=1)
        sample = ops.broadcast_to(sample, ops.shape(log_prob))
        is_sampled = sample[:, None, :, None] if has_heads else sample[..., None]
        context = super().read_values(ops.where(is_sampled, one_hot, weights), values, training).context
        return AttentionOutput(context, weights, ops.where(sample, log_prob, 0.0))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "seed": self.seed, "straight_through": self.straight_through}
