"""Validating a recipe against the schemas of its task and its model."""

import inspect
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pydantic

from zoo.common.errors import InputError, make_unknown_name_error
from zoo.common.settings import Settings
from zoo.common.types import JsonDict
from zoo.config.recipe import Recipe, flatten_settings, nest_settings
from zoo.config.registry import get_task_spec
from zoo.storage.files import read_toml
from zoo.storage.run_directory import RunDirectory, read_record


def parse_recipe(
    table: JsonDict, origin: str | Path, overrides: JsonDict | None = None, with_model: bool = True
) -> Recipe:
    """Validates a recipe, and fills in every default so that the result does not depend on later releases.

    Args:
        origin: the file or name that error messages cite.
        overrides: values keyed by `table.setting`, or by the unqualified setting name.
        with_model: false omits the model's settings, since validating them imports TensorFlow.
    """
    with report_invalid_settings(origin):
        recipe_class = get_task_spec(str(table.get("task", ""))).recipe_class
        schema = _add_model_schema(recipe_class, table) if with_model else recipe_class
        known_keys = list(flatten_settings(schema))
        settings = flatten_settings(table if with_model else table | {"model": {}})
        settings |= {resolve_key(key, known_keys): value for key, value in (overrides or {}).items()}
        if unknown_keys := [key for key in settings if key not in known_keys]:
            raise make_unknown_name_error("setting", unknown_keys[0], known_keys)
        recipe: Recipe = recipe_class.model_validate(schema.model_validate(nest_settings(settings)).model_dump())
        return recipe


def load_recipe(run: RunDirectory, overrides: JsonDict | None = None) -> Recipe:
    read_record(run.record_file)  # Raises if the run has a newer format version.
    return parse_recipe(read_toml(run.recipe_file), run.recipe_file, overrides)


@contextmanager
def report_invalid_settings(origin: str | Path) -> Iterator[None]:
    """Converts a validation error to an `InputError` that names `origin`, the setting and its value."""
    try:
        yield
    except pydantic.ValidationError as error:
        details = error.errors()[0]
        key = ".".join(map(str, details["loc"]))
        raise InputError(f"{origin}: {key} = {details['input']!r}: {details['msg']}.") from None
    except InputError as error:
        raise InputError(f"{origin}: {error}") from None


def resolve_key(key: str, known_keys: Iterable[str]) -> str:
    """The unique dotted key whose last component is `key`, or `key` itself if there is no unique match."""
    matches = [dotted_key for dotted_key in known_keys if dotted_key.rpartition(".")[2] == key]
    return matches[0] if len(matches) == 1 else key


def _add_model_schema(recipe_class: type[Recipe], table: JsonDict) -> type[Recipe]:
    """A subclass whose `[model]` settings are the parameters of the model's constructor."""
    from zoo.models import MODELS

    task = table["task"]
    name = str(flatten_settings(table).get("model.name", ""))
    if name not in MODELS[task]:
        raise make_unknown_name_error("model.name", name, MODELS[task])
    fields: JsonDict = {
        key: (parameter.annotation, parameter.default)
        for key, parameter in inspect.signature(MODELS[task][name].__init__).parameters.items()
        if isinstance(parameter.default, int | float | str)
    }
    model_schema = pydantic.create_model(name, __base__=Settings, name=(str, ...), **fields)
    return pydantic.create_model(task, __base__=recipe_class, model=(model_schema, ...))
