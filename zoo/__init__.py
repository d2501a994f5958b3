"""The classic attention models, and all that is needed to run one."""

from pathlib import Path
from typing import Any

from zoo.common.errors import InputError
from zoo.presets import locate_model

__all__ = ["InputError", "load"]


def load(model: str | Path, *, int8: bool = False, **settings: Any) -> Any:
    """Loads a preset, a run directory at its best checkpoint, an export at its latest version, or `hf://NAME`.

    Args:
        int8: run in ONNX Runtime with 8-bit weights. The first call converts the model, and caches the result.
        settings: overrides of a preset's or a run's recipe, such as `beam=5`. An export's settings are fixed.

    Returns:
        A callable for the model's task, from a list of inputs to a list of results.
    """
    source = locate_model(model)
    # Deferred, because TensorFlow takes seconds to import.
    from zoo.inference.load import load_predictor
    from zoo.runtimes.cache import load_int8_model

    return (load_int8_model if int8 else load_predictor)(source, settings)
