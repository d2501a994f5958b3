"""The files of a run directory. docs/training.md lists them."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from zoo.common.errors import InputError
from zoo.storage.migrations import FORMAT_VERSION

WORDS_FILE = "words.json"  # the vocabulary and the labels of a tagger or a classifier
REFIT_SUFFIX = "-refit"  # of a checkpoint that was also fitted to the validation split
MODEL_SUFFIXES = (".json", ".toml", ".model", ".keras")
EXPORT_RECORD_FILE = Path("assets.extra/zoo.json")


def read_record(path: Path, *keys: str) -> dict[str, Any]:
    """Reads a JSON record of a run or an export. Raises if its format is newer or one of `keys` is missing."""
    try:
        record: dict[str, Any] = json.loads(path.read_text(encoding="utf-8"))
        is_newer = record["format"] > FORMAT_VERSION
    except ValueError, KeyError, TypeError:
        raise InputError(f"{path} is corrupt: it is not a JSON object with a format version.") from None
    if is_newer:
        raise InputError(
            f"{path} has format {record['format']}, but the maximum is {FORMAT_VERSION}. Upgrade attention-zoo."
        )
    if missing_keys := set(keys) - set(record):
        raise InputError(f"{path} is corrupt: it lacks the key '{missing_keys.pop()}'.")
    return record


@dataclass(frozen=True)
class RunDirectory:
    path: Path

    @property
    def record_file(self) -> Path:
        """The format version, and a description of the training data."""
        return self.path / "run.json"

    @property
    def recipe_file(self) -> Path:
        return self.path / "recipe.toml"

    @property
    def metrics_file(self) -> Path:
        """The scores, and the latest and best checkpoints. Replacing this file commits a checkpoint."""
        return self.path / "metrics.json"

    @property
    def vocabulary_file(self) -> Path:
        return self.path / "vocabulary.model"

    @property
    def pretrained_directory(self) -> Path:
        """The config and the tokenizer of the hub checkpoint that the run was initialized from."""
        return self.path / "pretrained"

    @property
    def has_trained_weights(self) -> bool:
        """False for a preset that has only a recipe and uses the unmodified weights of a hub checkpoint."""
        return not read_record(self.record_file).get("as_pretrained")

    def get_checkpoint_path(self, step: int, averaged: bool = False, refit: bool = False) -> Path:
        suffix = ("-averaged" if averaged else "") + (REFIT_SUFFIX if refit else "")
        return self.path / "checkpoints" / f"step-{step:07d}{suffix}.weights.h5"

    def read_data_record(self) -> dict[str, Any]:
        data: dict[str, Any] = read_record(self.record_file, "data")["data"]
        return data

    def list_model_files(self) -> list[Path]:
        """The existing files that determine the model's outputs: not its logs, scores and other checkpoints."""
        files = [path for path in self.path.iterdir() if path.suffix in MODEL_SUFFIXES and path != self.metrics_file]
        files += self.pretrained_directory.glob("*")
        files += [self.find_best_checkpoint()] if self.has_trained_weights else []
        return list(filter(Path.is_file, files))

    def find_best_checkpoint(self) -> Path:
        """The checkpoint with the best validation score, or the latest one before the first validation."""
        if not self.metrics_file.exists():
            raise InputError(f"{self.path} has no checkpoint. Train it first.")
        metrics = read_record(self.metrics_file, "step", "best")
        best = metrics["best"] or metrics
        return self.get_checkpoint_path(best["step"], "averaged" in best, "refit" in best)
