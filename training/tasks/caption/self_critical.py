"""Generated captions and their CIDEr rewards, for the self-critical objective."""

import numpy as np
import tensorflow as tf

from training.objectives.likelihood import LossTerms
from training.objectives.self_critical import compute_self_critical_loss
from training.tasks.caption.metrics import Cider, split_caption
from zoo.common.types import Batch
from zoo.models.model import Model
from zoo.tasks.caption.pipeline import CaptionPipeline


class SelfCriticalObjective:
    """The objective for a batch of images, each with its index in `references`.

    Args:
        max_length: the maximum tokens per caption, so a looping caption does not pad its batch to the search limit.
    """

    def __init__(self, pipeline: CaptionPipeline, references: list[list[str]], max_length: int) -> None:
        self.pipeline = pipeline
        self.max_length = max_length
        self.cider = Cider([list(map(_split_with_end_token, group)) for group in references])

    def __call__(self, model: Model, batch: Batch) -> LossTerms:
        return compute_self_critical_loss(model, self.generate_scored_captions(batch))

    def generate_scored_captions(self, batch: Batch) -> Batch:
        pipeline = self.pipeline
        image_indices = batch["image_index"]
        memory = tf.nest.map_structure(
            lambda tensor: tensor if tensor is None else tf.stop_gradient(tensor),
            pipeline.model.encode(batch["source"]),
        )
        token_ids = pipeline.generate_tokens(
            memory, tf.fill(tf.shape(image_indices), self.max_length)
        ).token_ids  # [B, K, T]
        captions = pipeline.tokenizer.detokenize(tf.reshape(token_ids, (-1, tf.shape(token_ids)[2])))
        reward = tf.numpy_function(self.compute_rewards, (image_indices, captions), tf.float32, stateful=False)
        target = pipeline.tokenizer.encode_to_padded_ids(captions)
        mask = (target != pipeline.tokenizer.special_ids.pad) & tf.repeat(image_indices >= 0, tf.shape(token_ids)[1])[
            :, None
        ]
        return {
            "source": batch["source"],
            "target": target,
            "target_mask": mask,
            "reward": tf.reshape(reward, tf.shape(token_ids)[:2]),
        }

    def compute_rewards(self, image_indices: np.ndarray, captions: np.ndarray) -> np.ndarray:
        beams = zip(image_indices, captions.reshape(len(image_indices), -1), strict=True)
        return np.array(
            [
                self.cider(image_index, [_split_with_end_token(text.decode()) for text in beam])
                for image_index, beam in beams
            ],
            "float32",
        )


def _split_with_end_token(caption: str) -> list[str]:
    """Append an end token. Without it, a model learns to stop at "a dog runs in a", whose n-grams all match."""
    return [*split_caption(caption), "</s>"]
