"""The single inference path. Validation, `zoo.load` and the SavedModel all call these signatures."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import MappingProxyType
from typing import Any

import tensorflow as tf

from zoo.common.errors import InputError
from zoo.common.types import JsonDict, Shape
from zoo.config.recipe import Recipe
from zoo.families.weights import assign_overlap
from zoo.layers.lexicon import Lexicon
from zoo.layers.lora import add_adapters, list_adapter_weights, select_stored_weights
from zoo.layers.pretrained_image_encoder import PretrainedImageEncoder
from zoo.primitives.keras_internals import list_layers
from zoo.storage.run_directory import WORDS_FILE, RunDirectory, read_record

Outputs = dict[str, tf.Tensor]


def trace_function(function: Callable[..., Any], *specs: Any, inline: bool = True) -> Any:
    """`function`, traced once for all inputs that match `specs`.

    Args:
        inline: whether each caller gets a copy of the graph. If not, it is optimized once for all callers.
    """
    attributes = None if inline else {"_noinline": True}
    return tf.function(function, input_signature=specs, autograph=False, experimental_attributes=attributes)


def make_signature(function: Callable[..., Outputs], **dtypes: tf.DType) -> Any:
    """`function` as a graph whose inputs are each [B]: a server batches those without padding."""
    return trace_function(function, *(tf.TensorSpec([None], dtype, name) for name, dtype in dtypes.items()))


class Pipeline(ABC):
    """A model with its preprocessing and postprocessing."""

    model: Any
    tokenizer: Any
    signatures: dict[str, Any]  # each from `make_signature`
    compiled_signatures: Mapping[str, Any] = MappingProxyType({})  # the XLA variants of some of them
    is_final = False  # whether the weights will not change again, so that a graph may embed their values
    is_quantized = False  # whether its model functions are being converted to int8

    def __init__(self, run: RunDirectory, recipe: Recipe) -> None:
        self.run = run
        self.recipe = recipe
        self.pretrained = recipe.open_pretrained(run)
        self.labels: list[str] = []  # of the model's head, unless it generates text

    @abstractmethod
    def make_sample_request(self) -> dict[str, list[Any]]:
        """Inputs of several sizes, with which a server warms up each signature."""

    def make_compiled_requests(self) -> list[dict[str, list[Any]]]:
        """Inputs that make XLA compile each of its shapes."""
        return []

    def get_resources(self) -> list[Any]:
        """The tokenizer models and lookup tables that an export has to track."""
        return list(self.tokenizer.resources)

    def list_tokenizer_files(self) -> list[Path]:
        """The files from which another library can build the same tokenizer."""
        if self.run.vocabulary_file.exists():
            return [self.run.vocabulary_file]
        return self.pretrained.list_tokenizer_files() if self.pretrained else [self.run.path / WORDS_FILE]

    def read_asset(self, name: str, *keys: str) -> JsonDict | None:
        """A JSON file that training derived from its data, or None for a hub checkpoint that was not trained here."""
        path = self.run.path / name
        return None if self.pretrained and not path.exists() else read_record(path, *keys)

    def make_model(self, **arguments: Any) -> Any:
        """The recipe's model, not yet built. Entries of `arguments` that its constructor lacks are ignored."""
        model_class = self.recipe.model_class
        if self.pretrained:
            arguments["config"] = self.pretrained.model_config
        parameters = inspect.signature(model_class.__init__).parameters
        arguments = {name: value for name, value in arguments.items() if name in parameters}
        with _report_invalid_model():
            return model_class(**arguments, **self.recipe.model_settings, special_ids=self.tokenizer.special_ids)

    def build_model(self, shapes: dict[str, Shape]) -> None:
        with _report_invalid_model():
            self.model.build(shapes)

    def load_pretrained(self) -> None:
        """Assigns the weights of the recipe's hub checkpoint, if the model contains its backbone and no adapters."""
        if self.pretrained and not self.recipe.is_backbone_frozen and not list_adapter_weights(self.model):
            self.model.load_pretrained(self.pretrained, self.labels)

    def add_adapters(self) -> None:
        """Loads the pretrained weights, which the checkpoints then omit, and adds the recipe's LoRA adapters."""
        self.load_pretrained()
        with _report_invalid_model():
            add_adapters(self.model, self._list_pretrained_weights(), self.recipe.lora_rank)

    def copy_weights_from(self, other: Pipeline) -> None:
        """New tokens and labels come last in their tables, and keep their random weights."""
        new_adapter_ids = set() if list_adapter_weights(other.model) else set(map(id, list_adapter_weights(self.model)))
        variables = [variable for variable in self.model.weights if id(variable) not in new_adapter_ids]
        for variable, trained in zip(variables, other.model.weights, strict=True):
            assign_overlap(variable, trained.numpy())

    def load_weights(self, checkpoint: Path) -> None:
        """Restores every stored variable of the model and of its optimizer, if it has one, or else changes none."""
        optimizer = getattr(self.model, "optimizer", None)
        with select_stored_weights(self.model) as weights:
            variables = [*weights, *(optimizer.variables if optimizer else ())]
            previous_values = [tf.identity(variable.value) for variable in variables]
            try:
                _restore_variables(self.model, variables, checkpoint)
            except InputError:
                for variable, value in zip(variables, previous_values, strict=True):
                    variable.assign(value)
                raise

    def _list_pretrained_weights(self) -> list[Any]:
        """The weights that can be loaded again from their source: all but the head and any extended embedding table."""
        layers = list_layers(self.model)
        if not self.pretrained or self.recipe.is_backbone_frozen:
            return [weight for layer in layers if isinstance(layer, PretrainedImageEncoder) for weight in layer.weights]
        new_weights = self.model.get_head_weights()
        has_own_vocabulary = self.run.vocabulary_file.exists()
        if has_own_vocabulary and self.tokenizer.vocabulary_size > self.pretrained.load_tokenizer().vocabulary_size:
            new_weights += [weight for layer in layers if isinstance(layer, Lexicon) for weight in layer.weights]
        new_ids = set(map(id, new_weights))
        return [weight for weight in self.model.weights if id(weight) not in new_ids]


def _restore_variables(model: Any, variables: list[Any], checkpoint: Path) -> None:
    """Keras skips some missing variables silently, so each is first set to a sentinel that no checkpoint has."""
    sentinels = [tf.dtypes.as_dtype(variable.dtype).max for variable in variables]
    for variable, sentinel in zip(variables, sentinels, strict=True):
        variable.assign(tf.fill(variable.shape, tf.constant(sentinel, variable.dtype)))
    try:
        model.load_weights(checkpoint)
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"{checkpoint} is missing or corrupt, or does not match the recipe.") from error
    pairs = zip(variables, sentinels, strict=True)
    if missing := [variable.path for variable, sentinel in pairs if tf.reduce_any(variable.value == sentinel)]:
        raise InputError(f"{checkpoint} lacks {len(missing)} of {len(variables)} variables, such as {missing[0]}.")


@contextmanager
def _report_invalid_model() -> Iterator[None]:
    try:
        yield
    except (ValueError, KeyError) as error:
        raise InputError(f"Cannot build a model from these settings: {error}") from error
