"""Detection and parsing of multi-label data."""

import re
from collections import Counter, defaultdict

from training.tasks.classify.files import LabelledText
from training.tasks.classify.labels import NUMBER
from zoo.common.errors import InputError
from zoo.tasks.classify import ClassifyRecipe

LIST_SEPARATORS = (";", "|", ",")
WORD_SEPARATORS = ("+", "/", "&", " and ", " ")  # Class names contain these too, so they are never inferred.
BRACKETED_LIST = re.compile(r"\[(.*)\]")  # as pandas writes a list to CSV
INTEGER_ARRAY = re.compile(r"\[[\d ]+\]")  # as it writes a NumPy array
SINGLE_LABEL_HINT = "--set multi_label=false"


def parse_label_sets(rows: list[LabelledText], recipe: ClassifyRecipe) -> tuple[list[LabelledText], bool]:
    """Return the rows with their `labels` set, and whether the data is multi-label."""
    row_with_list = next((row for row in rows if len(row.labels or ()) > 1), None)
    if recipe.multi_label is False:
        if row_with_list:
            raise InputError(f"{row_with_list.location} has several labels, but multi_label = false requires one.")
    else:
        is_required = recipe.multi_label is True or row_with_list is not None
        cell_locations = {row.label: row.location for row in rows if row.labels is None}
        separator = recipe.columns.label_separator or _find_separator(cell_locations, is_required)
        if separator or is_required:
            return [_parse_cell(row, separator or LIST_SEPARATORS[0]) for row in rows], True
        if row := next((row for row in rows if row.labels == ()), None):
            raise InputError(
                f"{row.location} has no label, and no text has several. Add --set multi_label=true if no label "
                f"applies to it, or {SINGLE_LABEL_HINT} to skip it."
            )
    return [row._replace(labels=(row.label,) if row.label else None) for row in rows], False


def _parse_cell(row: LabelledText, separator: str) -> LabelledText:
    """A blank cell remains None: unlike an empty list, it may be a missing annotation."""
    return row._replace(labels=_split_cell(row.label, separator)) if row.label and row.labels is None else row


def _split_cell(cell: str, separator: str) -> tuple[str, ...]:
    if INTEGER_ARRAY.fullmatch(cell):
        parts = cell[1:-1].split()
    elif match := BRACKETED_LIST.fullmatch(cell):
        parts = [part.strip("'\" ") for part in re.findall(r"""'[^']*'|"[^"]*"|[^,\s][^,]*""", match[1])]
    else:
        parts = [part.strip() for part in cell.split(separator)]
    return tuple(filter(None, parts))


def _find_separator(cell_locations: dict[str, str], is_required: bool) -> str:
    """Return the separator of the lists in the distinct cells, or "" if each cell is one label.

    Args:
        is_required: whether the data is known to be multi-label.
    """
    cells = [cell for cell in cell_locations if not BRACKETED_LIST.fullmatch(cell)]
    has_only_numbers = all(map(NUMBER.fullmatch, filter(None, cells)))  # "1,5" may have a decimal comma.
    candidates = []
    for separator in (*LIST_SEPARATORS, *WORD_SEPARATORS):
        parts = {cell: _split_cell(cell.casefold(), separator) for cell in cells}
        lists = [cell for cell in cells if len(parts[cell]) > 1]
        unambiguous_lists = _find_unambiguous_lists(parts, 1 if separator in LIST_SEPARATORS else 3)
        is_list_separator = separator in LIST_SEPARATORS and not has_only_numbers
        if is_list_separator and (unambiguous_lists or (is_required and lists and separator != ",")):
            return separator
        is_plausible = is_list_separator and (separator == ";" or is_required or _has_part_at_several_indices(parts))
        candidates += [(cell, separator) for cell in (unambiguous_lists or (lists if is_plausible else []))[:1]]
    if any(BRACKETED_LIST.fullmatch(cell) and len(_split_cell(cell, ",")) > 1 for cell in cell_locations):
        return ","
    if candidates:
        cell, separator = candidates[0]
        hint = "--set label_separator=';'" if is_required else SINGLE_LABEL_HINT
        raise InputError(
            f"{cell_locations[cell]}: '{cell[:60]}' may be one label or several. "
            f"Add --set label_separator='\"{separator}\"' to split it, or {hint} to read it as one."
        )
    return ""


def _find_unambiguous_lists(parts: dict[str, tuple[str, ...]], min_composed_count: int) -> list[str]:
    """Find the cells whose parts are a permutation of another cell's, or are all labels on their own.

    A class such as "science fiction" can coexist with its parts, so the latter must number `min_composed_count`.
    """
    counts = Counter(map(frozenset, set(parts.values())))
    lists = [cell for cell in parts if len(parts[cell]) > 1]
    permuted = [cell for cell in lists if counts[frozenset(parts[cell])] > 1]
    composed = [cell for cell in lists if all(frozenset([part]) in counts for part in parts[cell])]
    return permuted or (composed if len(composed) >= min_composed_count else [])


def _has_part_at_several_indices(parts: dict[str, tuple[str, ...]]) -> bool:
    """Whether a part occurs at several indices. In a hierarchy, such as "books|fiction", none does."""
    indices = defaultdict(set)
    for cell_parts in parts.values():
        for index, part in enumerate(cell_parts):
            indices[part].add(index)
    return any(len(part_indices) > 1 for part_indices in indices.values())
