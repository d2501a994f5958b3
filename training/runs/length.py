"""The number of training steps, and the validation and checkpoint schedule."""

import math

from zoo.config.recipe import Recipe

SMALL_DATASET_BATCHES = 250  # A dataset with fewer batches than this needs more epochs to converge.
DEFAULT_PATIENCE = 3
MIN_VALIDATIONS = 5


def resolve_step_count(recipe: Recipe, steps_per_epoch: int) -> Recipe:
    """If `steps` is unset, derives it from `epochs` and `steps_per_epoch`, and enables early stopping."""
    if recipe.steps:
        return recipe
    steps = math.ceil(recipe.epochs * math.sqrt(steps_per_epoch * max(steps_per_epoch, SMALL_DATASET_BATCHES)))
    steps = max(steps, recipe.min_steps, MIN_VALIDATIONS)
    return recipe.model_copy(update={"steps": steps, "patience": recipe.patience or DEFAULT_PATIENCE})


def should_validate(recipe: Recipe, step: int) -> bool:
    """By default, early stopping doubles the number of validations."""
    if recipe.validate_steps:
        return step == recipe.steps or step % recipe.validate_steps == 0
    validation_count = max(MIN_VALIDATIONS * (2 if recipe.patience else 1), recipe.steps // 5000)
    return step * validation_count // recipe.steps > (step - 1) * validation_count // recipe.steps


def should_save(recipe: Recipe, step: int) -> bool:
    return should_validate(recipe, step) or step % recipe.checkpoint_steps == 0
