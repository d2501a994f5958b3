"""The base class of the models that tag words."""

from keras import ops

from zoo.common.types import Batch, Shape, Tensor
from zoo.models.model import Model, Prediction, make_dummy_batch
from zoo.storage.migrations import migrate_input_names


class Tagger(Model):
    """Maps words and a `predicate` [B] to each word's logits [B, T, tags].

    A predicate is a word's index, or NO_PREDICATE to tag the sentence as a whole.
    """

    output_layer = "to_tags"

    def build(self, shapes: dict[str, Shape]) -> None:
        _, attention = self.tag_words(make_dummy_batch(migrate_input_names(shapes)))
        self.head_count = attention.shape[1] * attention.shape[2]  # of all layers

    def tag_words(self, inputs: Batch, training: bool = False) -> tuple[Tensor, Tensor]:
        """The logits in float32, and the attention [B, layers, heads, T, T]."""
        raise NotImplementedError

    def call(self, inputs: Batch, training: bool = False) -> Tensor:
        return self.tag_words(migrate_input_names(inputs), training)[0]

    def predict_labels(self, batch: Batch, training: bool = False) -> Prediction:
        """The batch has `tags` [B, T] in addition to the inputs."""
        mask = ops.cast(self.get_mask(batch, "words"), "float32")
        return Prediction(self.tag_words(batch, training)[0], batch["tags"], mask)
