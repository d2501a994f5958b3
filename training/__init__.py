"""Training and evaluation, from Python or through the `zoo` command."""

from pathlib import Path
from typing import Any

import zoo
from training.engine.hardware import set_xla_flags, tune_allocator
from zoo.common.seeds import use_seed
from zoo.storage.files import report_disk_full

__all__ = ["evaluate", "train"]


def train(
    recipe: str | Path | None = None,
    data: Any = None,
    out: str | Path | None = None,
    *,
    init: str | Path | None = None,
    minutes: float | None = None,
    **settings: Any,
) -> Any:
    """Start or resume a run as `zoo train` does, without exporting it.

    Args:
        recipe: a name from `zoo list`, or a TOML file. Defaults to the recipe of `init`.
        data: a dataset's name, a path or a list of those; or a list of examples, or a dict of such lists by split.
        settings: recipe overrides, such as `steps=500`.

    Returns:
        The trained model, as `zoo.load` returns it for the run directory.
    """
    set_xla_flags()
    tune_allocator()
    # Imported lazily, because importing TensorFlow takes seconds.
    from training.runs.arguments import TrainingArguments
    from training.runs.train import train_model

    output_directory = Path(out).expanduser() if out else None
    arguments = TrainingArguments(str(recipe) if recipe else None, data, output_directory, init, settings)
    with report_disk_full(), use_seed(0):
        output = train_model(arguments, minutes)
    return output.predictor if output else zoo.load(arguments.run.path)


def evaluate(model: Any, data: Any = None, split: str = "test", **settings: Any) -> dict[str, Any]:
    """Return the scores of `zoo evaluate --json`. `model` is a loaded model, or a name or path (with `settings`)."""
    from training.runs.evaluate import evaluate_model

    if isinstance(model, str | Path):
        model = zoo.load(model, **settings)
    elif settings:
        raise zoo.InputError(
            f"Cannot override {', '.join(settings)}: a loaded model's settings are fixed. "
            "Pass them to zoo.load, or pass the model's name or path as `model`."
        )
    return evaluate_model(model, data, split)
