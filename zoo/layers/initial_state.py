"""The initial state of a recurrent decoder."""

from typing import Any, Literal

import keras
from keras import ops

from zoo.common.types import Shape, Tensor
from zoo.primitives.linear import Linear

StateOrigin = Literal["source", "learned", "copied"]


class InitialState(keras.layers.Layer):
    """An encoder's summary [B, D] -> `state_count` tensors [B, units].

    Args:
        origin: "source" is tanh(W summary), as in Bahdanau et al. "copied" is the encoder's last state
            itself, as in Luong et al. "learned" is the same for every source.
    """

    def __init__(self, origin: StateOrigin, units: int, state_count: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.origin = origin
        self.state_count = state_count
        self.width = units * state_count

    def build(self, summary_shape: Shape) -> None:
        if self.origin == "source":
            self.from_summary = Linear(self.width, activation="tanh")
        elif self.origin == "learned":
            self.start = self.add_weight(shape=(self.width,), initializer="zeros", name="start")
        elif summary_shape[-1] != self.width:
            raise ValueError(
                f"first_state = copied needs an encoder state of width {self.width}, not {summary_shape[-1]}. "
                "Use a forward or reversed encoder with the decoder's units and layers."
            )

    def call(self, summary: Tensor) -> tuple[Tensor, ...]:
        if self.origin == "source":
            summary = self.from_summary(summary)
        elif self.origin == "learned":
            summary = ops.broadcast_to(self.start, (ops.shape(summary)[0], self.width))
        return tuple(ops.split(summary, self.state_count, axis=-1))
