"""Rejecting a setting that would have no effect on the model that is trained."""

import inspect

from training.recipes import list_model_recipes, read_recipe
from zoo.common.errors import InputError
from zoo.config.recipe import Recipe, flatten_settings
from zoo.models import Model


def reject_unused_settings(recipe: Recipe, keys: set[str]) -> None:
    """Rejects any of `keys` that has no effect. Default and built-in values pass, as in a run's recipe.toml."""
    model = recipe.model_class
    unused = recipe.find_unused_settings()
    unused |= {f"model.{key}": reason for key, reason in model.find_unused_settings(recipe.model).items()}
    if model.get_head_weights is Model.get_head_weights:
        unused["head_rate_factor"] = f"a {model.__name__} model trains all its weights at one learning rate"
    values = flatten_settings(recipe.model_dump())
    for key in sorted(keys & unused.keys()):
        if values[key] not in _list_default_values(recipe, key):
            raise InputError(f"{key} = {values[key]!r} has no effect, because {unused[key]}. Remove the setting.")


def _list_default_values(recipe: Recipe, key: str) -> list[object]:
    name = recipe.model["name"]
    parameters = inspect.signature(recipe.model_class.__init__).parameters
    model_defaults = {parameter.name: parameter.default for parameter in parameters.values()}
    defaults = type(recipe)(task=recipe.task, model=model_defaults)
    tables = [defaults.model_dump()]
    tables += [read_recipe(other, generated) for other in list_model_recipes(name) for generated in (False, True)]
    return [flatten_settings(table).get(key) for table in tables]
