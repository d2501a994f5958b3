"""Sentences to semantic roles, or to any other spans."""

from zoo.common.settings import ColumnSelection
from zoo.config.recipe import Recipe
from zoo.config.registry import TaskSpec
from zoo.tokenizers.word_rules import WordRules


class Columns(ColumnSelection):
    word: str = ""
    tag: str = ""


class TaggingRecipe(Recipe):
    word_vectors: str = ""
    whole: WordRules = WordRules()
    columns: Columns = Columns()

    inherited_keys = (*Recipe.inherited_keys, "word_vectors")
    path_keys = (*Recipe.path_keys, "word_vectors")


TASK = TaskSpec(TaggingRecipe, f"{__name__}.predictor:TaggingPredictor", command="label", preset="srl-roberta")
