"""The base class of all models."""

import inspect
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Self

import keras
from keras import ops

from zoo.common.types import Batch, Shape, SpecialIds, Tensor
from zoo.families.registry import BackboneKind
from zoo.families.source import PretrainedSource


class Prediction(NamedTuple):
    """A model's scores for the labels of a batch."""

    logits: Tensor  # [N, T, V] in float32
    labels: Tensor  # [N, T]
    mask: Tensor  # [N, T] in float32, zero at padding
    attention: Tensor = None  # [N, T, S], the attention weights for each label
    log_prob: Tensor = None  # [N, T], of the positions that hard attention sampled
    memory: Any = None  # the encoded source, for penalties that depend on it

    def compute_nll(self) -> Tensor:
        """[N, T]: `-log softmax(z)[y]`, the one likelihood that all training uses. It is zero at padding."""
        return ops.sparse_categorical_crossentropy(self.labels, self.logits, from_logits=True) * self.mask


def make_dummy_batch(shapes: dict[str, Shape]) -> Batch:
    """One row of ones. A pass on it creates every weight, so that none is created inside a traced loop."""
    return {name: ops.ones((1, *(size or 2 for size in shape[1:])), "int32") for name, shape in shapes.items()}


class Model(keras.Model):
    """A Keras model whose config is its constructor's arguments.

    Args:
        special_ids: the tokenizer's special ids. The padding id defines the masks that a batch does not provide.
    """

    backbone_kind: ClassVar[BackboneKind | None] = None  # of the hub checkpoints that it can start from
    freezes_backbone: ClassVar[bool] = False  # whether it takes that backbone's states as its input
    fits_float16: ClassVar[bool] = True
    output_layer: ClassVar[str] = ""  # the attribute name of the output layer, if that is a `Linear`
    _arguments: dict[str, Any]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        model: Self = super().__new__(cls)
        arguments = inspect.signature(cls.__init__).bind_partial(model, *args, **kwargs).arguments
        named_arguments = {key: value for key, value in arguments.items() if key not in ("self", "kwargs")}
        # Writing to `__dict__` bypasses Keras's attribute tracking.
        model.__dict__["_arguments"] = keras.saving.serialize_keras_object(named_arguments)
        return model

    def __init__(self, special_ids: Sequence[int] = (), **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.special_ids = SpecialIds(*special_ids)

    @classmethod
    def find_unused_settings(cls, settings: dict[str, Any]) -> dict[str, str]:
        """The constructor's arguments that have no effect given the other `settings`, each with the reason."""
        if settings.get("score", "additive") in ("additive", "concat", "location_aware"):
            return {}
        return {"attention_units": f"the score '{settings['score']}' has no hidden layer"}

    def load_pretrained(self, source: PretrainedSource, labels: list[str]) -> None:
        """Assigns a checkpoint's weights. `labels` are those of this model's head, if it has any."""
        raise NotImplementedError

    def predict_labels(self, batch: Batch, training: bool = False) -> Prediction:
        raise NotImplementedError

    def compute_penalties(self, prediction: Prediction, training: bool) -> dict[str, Tensor]:
        """The terms that a paper adds to the negative log-likelihood, each [N]."""
        return {}

    def get_hidden_kernels(self) -> list[keras.Variable]:
        """The matrices between the embeddings and the output layer, which Muon optimizes."""
        output_kernel = getattr(self, self.output_layer).kernel if self.output_layer else None
        kernels = [weight for weight in self.trainable_weights if weight.name == "kernel" and weight.ndim == 2]
        return [kernel for kernel in kernels if kernel is not output_kernel]

    def get_head_weights(self) -> list[keras.Variable]:
        """The newly initialized weights on top of the pretrained ones, which need a higher learning rate."""
        return []

    def get_mask(self, batch: Batch, name: str) -> Tensor:
        mask = batch.get(f"{name}_mask")
        return ops.not_equal(batch[name], self.special_ids.pad) if mask is None else ops.cast(mask, "bool")

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), **self._arguments, "special_ids": list(self.special_ids)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**keras.saving.deserialize_keras_object(config))
