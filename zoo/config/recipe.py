"""A recipe: every setting of a model, its training and its search. docs/recipes.md documents them."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import pydantic
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from zoo.common.settings import ColumnSelection, Probability, Rate, Settings
from zoo.common.types import JsonDict
from zoo.families.source import PretrainedSource
from zoo.storage.run_directory import RunDirectory

MAX_BEAM_SIZE = 100


class GenerationConfig(Settings):
    beam: Annotated[int, Field(ge=1, le=MAX_BEAM_SIZE)] = 3
    length_penalty: Annotated[float, Field(ge=0, le=4)] = 1.0
    max_length: Annotated[int, Field(ge=2, le=8192)] = 128
    min_length: NonNegativeInt = 0
    no_repeats: bool = False
    no_repeat_ngram_size: Annotated[int, Field(ge=0, le=100)] = 0
    forced_first_id: Annotated[int, Field(ge=-1)] = -1
    algorithm: Literal["default", "transformers"] = "default"
    beam_threshold: Literal["auto"] | Annotated[float, Field(ge=0)] = "auto"  # only for the algorithm "default"
    # These two apply only to the algorithm "transformers".
    early_stopping: Literal["never"] | bool = False
    force_end: bool = False


class ReadOptions(Settings):
    """How the data files of any task are read."""

    sheet: Annotated[str, Field(coerce_numbers_to_str=True)] = ""
    encoding: Annotated[str, Field(coerce_numbers_to_str=True)] = "utf-8"
    header: Literal["auto"] | bool = "auto"

    @pydantic.field_validator("encoding")
    @classmethod
    def _validate_encoding(cls, encoding: str) -> str:
        try:
            "".encode(encoding)
        except LookupError:
            raise ValueError("expected the name of a text encoding, such as cp1252") from None
        return encoding


class Recipe(ReadOptions):
    task: str
    pretrained: str = ""
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    precision: Literal["auto", "float32", "mixed_float16", "mixed_bfloat16"] = "auto"
    compile: Literal["auto"] | bool = "auto"
    vocabulary_size: Annotated[int, Field(ge=8, le=1_000_000)] = 4000
    steps: NonNegativeInt = 0
    epochs: PositiveFloat = 16.0
    min_steps: NonNegativeInt = 100
    patience: NonNegativeInt = 0
    batch_tokens: PositiveInt = 1024
    device_tokens: NonNegativeInt = 0
    optimizer: Literal["adamw", "muon"] = "adamw"
    learning_rate: PositiveFloat = 2e-3
    head_rate_factor: PositiveFloat = 1.0
    lora_rank: Annotated[int, Field(ge=0, le=1024)] = 0
    lora_rate_factor: PositiveFloat = 10.0
    schedule: Literal["linear", "inverse_sqrt"] = "linear"
    warmup: Probability = 0.05
    weight_decay: NonNegativeFloat = 0.01
    beta_2: Rate = 0.98
    clip_norm: PositiveFloat = 1.0
    label_smoothing: Rate = 0.1
    validate_steps: NonNegativeInt = 0
    checkpoint_steps: PositiveInt = 200
    average_checkpoints: PositiveInt = 1
    model: JsonDict = Field(default_factory=dict)

    # Settings copied from the --init model.
    inherited_keys: ClassVar[tuple[str, ...]] = ("model", "vocabulary_size", "pretrained", "lora_rank")
    # Prefixes of the inherited settings that may be overridden.
    adjustable_keys: ClassVar[tuple[str, ...]] = ("search.", "model.max_source_length")
    # Settings that may hold local paths, whose directories must not appear in an export.
    path_keys: ClassVar[tuple[str, ...]] = ("pretrained",)
    # Settings that have no effect without `pretrained`.
    pretrained_only_keys: ClassVar[tuple[str, ...]] = ()

    @property
    def data_keys(self) -> list[str]:
        """The keys of the settings that configure data reading, and do not affect the model."""
        tables = {name: table.model_dump() for name, table in self if isinstance(table, ColumnSelection)}
        return [*ReadOptions.model_fields, *flatten_settings(tables)]

    @property
    def model_class(self) -> Any:
        from zoo.models import MODELS  # Deferred, because reading data does not need Keras.

        return MODELS[self.task][self.model["name"]]

    @property
    def is_backbone_frozen(self) -> bool:
        """Whether the `pretrained` backbone is a fixed feature extractor, outside the model that is trained."""
        return bool(self.pretrained) and self.model_class.freezes_backbone

    @property
    def model_settings(self) -> JsonDict:
        return {key: value for key, value in self.model.items() if key != "name"}

    def open_pretrained(self, run: RunDirectory) -> PretrainedSource | None:
        """The hub checkpoint that `run` was initialized from, if any."""
        return PretrainedSource(self.pretrained, run.pretrained_directory) if self.pretrained else None

    def find_unused_settings(self) -> dict[str, str]:
        """The settings that have no effect given the others, each with the reason."""
        unused = {"lora_rate_factor": "lora_rank is 0"}
        if self.lora_rank:
            unused = {"average_checkpoints": "the mean of low-rank adapters does not have their rank"}
        if not self.pretrained:
            return unused | dict.fromkeys(self.pretrained_only_keys, "it applies only to a pretrained checkpoint")
        keys = ["vocabulary_size", "word_vectors", "model.frozen_words", "model.spelling"]
        if not self.is_backbone_frozen:
            keys += ["model.embedding", "model.word_dropout"]
        return unused | dict.fromkeys(keys, "the pretrained checkpoint provides the vocabulary and embeddings")

    def to_sanitized_dict(self, is_public: Callable[[str], bool] = lambda _: False) -> JsonDict:
        """The settings, with each path reduced to its base name unless `is_public` accepts it."""
        flat = flatten_settings(self.model_dump())
        return nest_settings(flat | {key: Path(flat[key]).name for key in self.path_keys if not is_public(flat[key])})


class GenerationRecipe(Recipe):
    search: GenerationConfig = GenerationConfig()

    inherited_keys = (*Recipe.inherited_keys, "search")


def flatten_settings(table: JsonDict | type[Settings]) -> JsonDict:
    """Flattens nested settings, or their schema, to a dict with dotted keys."""
    if not isinstance(table, dict):
        table = {key: field.annotation for key, field in table.model_fields.items()}
    flat: JsonDict = {}
    for key, value in table.items():
        if isinstance(value, dict) or (isinstance(value, type) and issubclass(value, Settings)):
            flat |= {f"{key}.{inner_key}": leaf for inner_key, leaf in flatten_settings(value).items()}
        else:
            flat[key] = value
    return flat


def nest_settings(flat: JsonDict) -> JsonDict:
    nested: JsonDict = {}
    for dotted_key, value in flat.items():
        table_name, _, key = dotted_key.rpartition(".")
        table = nested.setdefault(table_name, {}) if table_name else nested
        table[key] = value
    return nested
