"""Detection of a table's text and label columns."""

from typing import NamedTuple

from training.data.headings import PAIRS, TEXT
from training.data.tables import FALSE_CELLS, TRUE_CELLS, Table, are_ids, is_categorical, normalize_heading
from training.tasks.common.reading import make_missing_column_error, normalize_column_settings
from zoo.common.errors import InputError
from zoo.tasks.classify import ClassifyRecipe, split_names

# Headings are in order of priority.
LABEL_HEADINGS = ["labeltext", "labelname", "label", "goldlabel", "labels", "class", "category", "sentiment", "intent",
                  "topic", "entailmentjudgment", "entailmentlabel", "isduplicate", "target", "polarity",
                  "accept"]  # fmt: skip
KNOWN_HEADINGS = {*TEXT, *LABEL_HEADINGS, *(name for pair in PAIRS for name in pair)}


class ColumnIndices(NamedTuple):
    texts: list[int]  # the text, and the second text if there is one
    labels: list[int]  # the label, or one indicator column for each label


def is_header(cells: list[str], recipe: ClassifyRecipe) -> bool:
    """A row with a long cell needs two known headings, since a label may be "question" or "review"."""
    columns = recipe.columns
    label_settings = [columns.label, *split_names(columns.label_columns)]
    configured_headings = normalize_column_settings(columns.text, columns.second_text, *label_settings)
    headings = set(map(normalize_heading, cells))
    min_known_count = 1 if all(len(cell.split()) < 3 for cell in cells) else 2
    return bool(configured_headings & headings) or len(KNOWN_HEADINGS & headings) >= min_known_count


def find_columns(table: Table, recipe: ClassifyRecipe) -> ColumnIndices:
    headings = [normalize_heading(name) for name in table.names]
    label_columns = [table.find_column(name) for name in split_names(recipe.columns.label_columns)]
    if not label_columns and (index := _find_label_by_heading(table, headings, recipe.columns.label)) is not None:
        label_columns = [index]
    text_columns = _find_texts_by_heading(table, headings, recipe)
    # Columns without a known heading are detected by content: labels are short and repeat.
    other_columns = {
        index: cells
        for index in range(table.width)
        if index not in (*label_columns, *text_columns)
        and (cells := list(map(str, table.get_column(index))))
        and headings[index] not in ("split", "set")
    }
    categorical = [index for index, cells in other_columns.items() if is_categorical(cells)]
    are_indicators = all(_is_indicator(other_columns[index]) for index in categorical)
    has_names = bool(table.header or table.unknown_header)
    if not label_columns and (len(categorical) == 1 or (are_indicators and has_names)):
        label_columns = list(categorical)
        if len(categorical) > 1:  # A rare label's column may be blank in the whole sample.
            named_columns = (index for index, name in enumerate(table.header) if name not in ("", "split", "set"))
            label_columns += [index for index in named_columns if not table.get_column(index)]
    if not label_columns:
        hint = ", or a column for each label with --set label_columns=A,B,C"
        raise make_missing_column_error(table, "label", hint if len(categorical) > 1 else "")
    free_text = [index for index, cells in other_columns.items() if index not in categorical and not are_ids(cells)]
    is_pair = len(text_columns) == 1 and _is_text_pair(table, recipe, free_text)
    if None in text_columns and (is_pair or len(free_text) == 1):
        text_columns = [*free_text, *text_columns[1:]]
    if None in text_columns:
        raise make_missing_column_error(table, "text", ", and a pair's second column with --set second_text=NAME")
    texts, labels = ([index for index in indices if index is not None] for indices in (text_columns, label_columns))
    return ColumnIndices(texts, labels)


def _is_indicator(cells: list[str]) -> bool:
    return {cell.casefold() for cell in cells} <= TRUE_CELLS | FALSE_CELLS | {"-1"}


def _find_label_by_heading(table: Table, headings: list[str], setting: str) -> int | None:
    index = table.find_column(setting, LABEL_HEADINGS)
    is_ambiguous = len(set(LABEL_HEADINGS) & set(headings)) > 1
    if not setting and index is not None and "label" not in headings[index] and is_ambiguous:
        raise InputError(
            f"{table.describe_columns()}, of which several could be the label. Select it with --set label=NAME."
        )
    return index


def _find_texts_by_heading(table: Table, headings: list[str], recipe: ClassifyRecipe) -> list[int | None]:
    """Return the index of the text column, or None, followed by that of the second text column if there is one."""
    settings = recipe.columns
    pair = next((pair for pair in PAIRS if set(pair) <= set(headings)), None)
    if pair and not (settings.text or settings.second_text or recipe.pairs is False):
        return [headings.index(name) for name in pair]
    second_column = table.find_column(settings.second_text)
    text_headings = [
        name for name in TEXT if name in headings and not are_ids(table.get_column(headings.index(name)) or [""])
    ]
    first_column = table.find_column(settings.text, text_headings)
    return [first_column] if second_column is None else [first_column, second_column]


def _is_text_pair(table: Table, recipe: ClassifyRecipe, indices: list[int]) -> bool:
    """Two text columns are a pair if `recipe.pairs` is true, or if both contain sentences and there is no header."""
    has_sentences = all(_compute_mean_word_count(list(map(str, table.get_column(index)))) > 2 for index in indices)
    is_inferred = recipe.pairs == "auto" and has_sentences and not table.header
    return len(indices) == 2 and (recipe.pairs is True or is_inferred)


def _compute_mean_word_count(cells: list[str]) -> float:
    return sum(len(cell.split()) for cell in cells) / len(cells)
