"""The captioner's signatures."""

from abc import abstractmethod
from functools import cached_property
from typing import Any

import keras
import tensorflow as tf

from zoo.inference.generation_pipeline import GenerationPipeline
from zoo.inference.image_preprocessor import ImagePreprocessor
from zoo.inference.length_buckets import map_length_buckets
from zoo.inference.pipeline import Outputs, make_signature, trace_function
from zoo.inference.vision_language_pipeline import VisionLanguagePipeline
from zoo.layers.image_encoders import GridEncoder, SmallCNN
from zoo.preprocessing.assertions import assert_condition
from zoo.preprocessing.image_files import make_sample_images
from zoo.preprocessing.limits import MAX_ROWS
from zoo.primitives.onnx_tracing import model_function
from zoo.storage.run_directory import RunDirectory
from zoo.tasks.caption import SMALL_CNN, CaptionRecipe
from zoo.tasks.caption.backbones import load_backbone

BATCH_SIZE = 8  # It bounds the memory of a request.
TYPICAL_LENGTH = 20  # Few captions have more tokens.


class CaptionPipeline(GenerationPipeline):
    """Image bytes -> caption. A subclass builds the model and the preprocessor, and then calls `make_signatures`."""

    preprocessor: ImagePreprocessor
    prefix_length = 0  # the number of tokens that each image adds to the decoder's input

    @property
    @abstractmethod
    def grid_size(self) -> int:
        """The number of cells on each side of an attention map."""

    def make_signatures(self) -> None:
        source_spec = self.preprocessor.spec
        self.caption_features = trace_function(self._generate_captions, source_spec)
        self.compute_forced_attention = trace_function(
            lambda source, target: self.model.teacher_force(self.model.encode(source), target).weights,
            source_spec,
            tf.TensorSpec((None, None), tf.int32),
        )
        self.signatures = {
            "serving_default": self._make_signature(),
            "attend": self._make_signature(output_attentions=True),
        }

    def _make_signature(self, **options: bool) -> Any:
        def caption_images(image_bytes: tf.Tensor) -> Outputs:
            message = f"A request may have {MAX_ROWS:,} rows. Split it."
            image_bytes = assert_condition(image_bytes, tf.size(image_bytes) <= MAX_ROWS, message)
            return map_length_buckets(
                lambda rows: self._generate_captions(self.preprocessor(tf.gather(image_bytes, rows)), **options),
                tf.ones_like(image_bytes, tf.int32),
                lambda _: BATCH_SIZE,
            )

        return make_signature(caption_images, image_bytes=tf.string)

    def _generate_captions(self, source: tf.Tensor, output_attentions: bool = False, use_xla: bool = False) -> Outputs:
        """Captions for a batch of the preprocessor's outputs."""
        outputs = self.convert_attended_ids(self._generate_ids(source, output_attentions, use_xla))
        outputs["caption"] = self.tokenizer.detokenize(outputs.pop("token_ids"))
        return outputs

    @model_function("generate")
    def _generate_ids(self, source: tf.Tensor, output_attentions: bool, use_xla: bool) -> Outputs:
        max_length = self.recipe.search.max_length
        max_lengths = tf.fill(tf.shape(source)[:1], max_length)
        memory = self.model.encode(source)
        if use_xla:
            stages = [min(TYPICAL_LENGTH, max_length), max_length]
            token_ids, scores, _ = self.generate_compiled(source, max_lengths, True, lambda: source, lambda _: stages)
        else:
            token_ids, scores, _ = self.generate_tokens(memory, max_lengths, best_only=True)
        outputs = {"token_ids": token_ids[:, 0], "score": scores[:, 0]}
        if output_attentions:
            outputs |= self.compute_attentions(memory, token_ids[:, 0])
            side = self.grid_size
            for kind in outputs.keys() & {"attention", "cross_attention"}:
                outputs[kind] = tf.reshape(outputs[kind], (*keras.ops.shape(outputs[kind])[:-1], side, side))
        return outputs

    def make_sample_request(self) -> dict[str, list[Any]]:
        return {"image_bytes": make_sample_images()}


class GridCaptionPipeline(CaptionPipeline):
    """A decoder with cross-attention on the feature map of the recipe's `images.backbone`."""

    def __init__(self, run: RunDirectory, recipe: CaptionRecipe) -> None:
        images = recipe.images
        network = SmallCNN() if images.backbone == SMALL_CNN else load_backbone(run, images)
        is_frozen = images.frozen and images.backbone != SMALL_CNN
        resampling = getattr(network, "resampling", "bilinear")
        self.preprocessor = ImagePreprocessor(images.size, network if is_frozen else None, resampling)
        super().__init__(run, recipe, encoder=GridEncoder(None if is_frozen else network))
        self.build_model({"source": tuple(self.preprocessor.spec.shape), "target": (None, None)})
        self.make_signatures()
        self.compiled_signatures = {"serving_default": self._make_signature(use_xla=True)}

    @cached_property
    def grid_size(self) -> int:
        spec = self.preprocessor.spec
        with tf.init_scope():
            return round(self.model.encode(tf.zeros((1, *spec.shape[1:]), spec.dtype)).values.shape[1] ** 0.5)

    def make_compiled_requests(self) -> list[dict[str, list[Any]]]:
        # The last image forms a batch of size 1, which is the compiled shape.
        return [{"image_bytes": make_sample_images()[:1] * (BATCH_SIZE + 1)}]


class PromptedCaptionPipeline(VisionLanguagePipeline, CaptionPipeline):
    """A vision-language model, whose prompt is the image and the recipe's instruction."""

    def __init__(self, run: RunDirectory, recipe: CaptionRecipe) -> None:
        super().__init__(run, recipe)
        self.make_signatures()

    def make_prompt_ids(self) -> list[int]:
        return [*self.prefix_ids, *self.instruction_ids, *self.suffix_ids]


def make_caption_pipeline(run: RunDirectory, recipe: CaptionRecipe) -> CaptionPipeline:
    return (PromptedCaptionPipeline if recipe.is_prompted else GridCaptionPipeline)(run, recipe)
