from typing import Any

import keras

from zoo.attention.attention import Attention, AttentionOutput
from zoo.common.types import Shape, Tensor


class AttentionWrapper(Attention):
    """The base class of variants that reuse another layer's score and normalizer, and restrict the positions."""

    def __init__(self, attention: Attention, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if self.dropout is not None:
            raise TypeError(f"{type(self).__name__} does not accept dropout. Set it on the wrapped layer.")
        self.attention = attention
        self.uses_previous_weights = attention.uses_previous_weights

    def build(self, query_shape: Shape, values_shape: Shape, keys_shape: Shape | None = None) -> None:
        if not self.attention.built:
            self.attention.build(query_shape, values_shape, keys_shape)
        super().build(query_shape, values_shape, keys_shape)

    def project_keys(self, keys: Tensor) -> Tensor:
        return self.attention.project_keys(keys)

    def project_values(self, values: Tensor) -> Tensor:
        return self.attention.project_values(values)

    def add_location_features(self, keys: Tensor, previous: Tensor) -> Tensor:
        return self.attention.add_location_features(keys, previous)

    def compute_weights(self, query: Tensor, keys: Tensor, mask: Tensor | None, position: Tensor | None) -> Tensor:
        return self.attention.compute_weights(query, keys, mask, position)

    def read_values(
        self, weights: Tensor, values: Tensor, training: bool = False, sample: Tensor | None = None
    ) -> AttentionOutput:
        return self.attention.read_values(weights, values, training, sample)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "attention": keras.saving.serialize_keras_object(self.attention)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> AttentionWrapper:
        return cls(**{**config, "attention": keras.saving.deserialize_keras_object(config["attention"])})
