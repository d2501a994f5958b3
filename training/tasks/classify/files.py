"""Readers for labelled texts: tables, one directory per label, fastText lines and SST trees."""

import re
import reprlib
from collections.abc import Iterator
from itertools import islice
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

from training.data.formats import TABLES, format_location, list_data_files, reject_unsupported_format
from training.data.report import Report
from training.data.splits import TRAIN, assign_file_splits, find_split_in_name, find_split_in_path
from training.data.table_reader import TableReader
from training.data.tables import FALSE_CELLS, TRUE_CELLS, Table, normalize_heading
from training.data.text_files import get_suffix, read_lines
from training.tasks.classify.columns import ColumnIndices, find_columns, is_header
from training.tasks.classify.trees import LABELS, TREE, iterate_rated_phrases
from training.tasks.common.reading import format_column_mapping, format_split_suffix
from zoo.common.errors import InputError
from zoo.tasks.classify import LABEL_SEPARATOR, ClassifyRecipe

FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S+)")


class LabelledText(NamedTuple):
    text: str
    second_text: str  # empty unless the example is a pair
    label: str  # the cell; in a dataset, the sorted `labels` joined by ";"
    split: str | None
    location: str
    may_be_header: bool = False  # true for the first row of a table without a recognised header
    labels: tuple[str, ...] | None = None  # None until a cell that is not a list has been parsed


def make_labelled_text(texts: list[str], cell: object, split: str | None, location: str) -> LabelledText:
    """`cell` is a label, a delimited list of labels, or a collection of labels."""
    if not all(isinstance(text, str) for text in texts):
        raise InputError(f"{location}: a text must be a string, not {reprlib.repr(texts)}.")
    if isinstance(cell, str):
        return LabelledText(texts[0], "".join(texts[1:]), str(cell), split, location)
    is_list = isinstance(cell, list | tuple | set | frozenset)
    items: Any = cell if is_list else [cell]
    if not all(isinstance(item, str | Integral) for item in items):
        raise InputError(f"{location}: a label must be a string or an integer, not {reprlib.repr(cell)}.")
    labels = tuple(sorted(map(str, items)))
    label = LABEL_SEPARATOR.join(labels)
    return LabelledText(texts[0], "".join(texts[1:]), label, split, location, labels=labels if is_list else None)


def read_labelled_texts(data: Path, recipe: ClassifyRecipe, report: Report) -> Iterator[LabelledText]:
    if not data.is_dir():
        yield from _read_file(data, None, recipe, report, [])
        return
    files = list_data_files(data, report)
    tables = [path for path in files if get_suffix(path) in TABLES]
    directories = _infer_directory_labels([path for path in files if get_suffix(path) not in TABLES], data)
    if len({label for label, _ in directories.values()}) > 1 and len(directories) > len(tables):
        yield from _read_directories(directories, data, recipe.encoding, report)
    else:
        training_headings: list[list[str]] = []
        text_files = [path for path in files if get_suffix(path) == ".txt" or find_split_in_path(path, data)]
        splits = assign_file_splits(tables or text_files, data, report)
        for path, split in sorted(splits.items(), key=lambda item: item[1] != TRAIN):
            yield from _read_file(path, split, recipe, report, training_headings if TRAIN in splits.values() else [])
            if str(path) in report.files_read:
                report.record_read_file(path, report.files_read[str(path)] + format_split_suffix(split))
    report.skip_remaining_rows(
        (path for path in files if path not in directories), "the texts are read from other files"
    )


def _infer_directory_labels(files: list[Path], root: Path) -> dict[Path, tuple[str, str | None]]:
    """Map each file to its label and split, from LABEL/, SPLIT/LABEL/ or LABEL/SPLIT/. "training" is a valid label."""
    paths = {path: path.relative_to(root).parts[:-1] for path in files if path.parent != root}
    top_level_names = list({parts[0] for parts in paths.values()})
    if len(top_level_names) == 1 and not find_split_in_name(top_level_names[0]):
        return _infer_directory_labels(list(paths), root / top_level_names[0])
    for split_depth in (0, 1):
        labels_and_splits: dict[Path, tuple[str, str | None]] = {
            path: (parts[1 - split_depth], split)
            for path, parts in paths.items()
            if len(parts) > 1 and (split := find_split_in_name(parts[split_depth]))
        }
        if len(labels_and_splits) > len(paths) / 2:
            return labels_and_splits
    if all(find_split_in_name(parts[0]) for parts in paths.values()):
        return {}
    return {path: (parts[0], None) for path, parts in paths.items()}


def _read_directories(
    directories: dict[Path, tuple[str, str | None]], root: Path, encoding: str, report: Report
) -> Iterator[LabelledText]:
    report.record_read_file(root / "*", f"{len(directories):,} texts, each labelled by its directory")
    for path, (label, split) in directories.items():
        try:
            if label == "unsup":  # the IMDb dataset's directory of unlabelled reviews
                raise InputError("the directory 'unsup' contains unlabelled texts")
            yield LabelledText(" ".join(read_lines(path, encoding)), "", label, split, str(path))
        except InputError as error:
            report.record_skipped_input(path, str(error).rpartition(": ")[2].rstrip("."))


def _read_file(
    path: Path, split: str | None, recipe: ClassifyRecipe, report: Report, training_headings: list[list[str]]
) -> Iterator[LabelledText]:
    reject_unsupported_format(path)
    first_line = ""
    if get_suffix(path) not in TABLES:
        first_line = next(filter(None, map(str.strip, islice(read_lines(path, recipe.encoding), 50))), "")
    if TREE.fullmatch(first_line):
        yield from _read_trees(path, split, recipe, report)
    elif FASTTEXT_LABEL.search(first_line):
        report.record_read_file(path, "fastText's lines")
        for location, line in _iterate_nonblank_lines(path, recipe.encoding):
            labels = FASTTEXT_LABEL.findall(line) or ""
            yield make_labelled_text([FASTTEXT_LABEL.sub("", line)], labels, split, location)
    else:
        yield from _read_table(path, split, recipe, report, training_headings)


def _iterate_nonblank_lines(path: Path, encoding: str) -> Iterator[tuple[str, str]]:
    """Yield the location and the stripped text of each line that is not blank."""
    for line_number, line in enumerate(read_lines(path, encoding), start=1):
        if line.strip():
            yield format_location(path, line_number), line.strip()


def _read_trees(path: Path, split: str | None, recipe: ClassifyRecipe, report: Report) -> Iterator[LabelledText]:
    includes_phrases = recipe.phrases and split == TRAIN
    report.record_read_file(path, f"the sentences{' and phrases' if includes_phrases else ''} that are not neutral")
    locations = {}
    for location, line in _iterate_nonblank_lines(path, recipe.encoding):
        phrases = list(iterate_rated_phrases(line))
        for words, rating in phrases if includes_phrases else phrases[-1:]:
            if rating in LABELS:
                locations[" ".join(words), rating] = location
    for (text, rating), location in locations.items():
        yield LabelledText(text, "", LABELS[rating], split, location)


def _read_table(
    path: Path, split: str | None, recipe: ClassifyRecipe, report: Report, training_headings: list[list[str]]
) -> Iterator[LabelledText]:
    """A directory's first table fills `training_headings` (of its texts and of its labels), for the later tables."""
    table = TableReader(path, recipe, report, lambda cells: is_header(cells, recipe)).read_table()
    headings = list(map(normalize_heading, table.header))
    text_headings, label_headings = training_headings or ([], [])
    has_text_headings = bool(text_headings) and set(text_headings) <= set(headings)
    missing_headings = [heading for heading in label_headings if heading not in headings]
    if has_text_headings and not missing_headings:
        columns = ColumnIndices(*(list(map(headings.index, names)) for names in training_headings))
    elif has_text_headings and split != TRAIN:  # Competitions withhold their test labels.
        report.record_skipped_input(path, f"it has no column '{missing_headings[0]}'")
        return
    else:
        columns = find_columns(table, recipe)
    if not training_headings and max(columns.texts + columns.labels) < len(headings):
        training_headings.extend([headings[index] for index in indices] for indices in columns)
    yield from _read_rows(table, columns, split, recipe)


def _read_rows(
    table: Table, columns: ColumnIndices, split: str | None, recipe: ClassifyRecipe
) -> Iterator[LabelledText]:
    text_names, label_names = ([table.names[index] for index in indices] for indices in columns)
    mapping = format_column_mapping(table, f"{' + '.join(text_names)} -> {', '.join(label_names)}")
    has_indicators = len(columns.labels) > 1 or bool(recipe.columns.label_columns)
    if has_indicators and len(table.unknown_header) >= table.width:
        label_names = [table.unknown_header[index] for index in columns.labels]
    has_false_cells = any(str(x).casefold() in FALSE_CELLS for index in columns.labels for x in table.get_column(index))
    may_be_header = recipe.header == "auto" and not (table.header or table.unknown_header)
    for row_number, cells, row_split in table.select_rows(mapping, columns.texts + columns.labels):
        location = format_location(table.path, row_number)
        label_cells = cells[len(columns.texts) :]
        label = label_cells[0]
        if has_indicators:
            label = _parse_indicators(dict(zip(label_names, label_cells, strict=True)), has_false_cells, location)
        row = make_labelled_text(cells[: len(columns.texts)], label, row_split or split, location)
        yield row._replace(may_be_header=True) if may_be_header else row
        may_be_header = False


def _parse_indicators(cells: dict[str, Any], has_false_cells: bool, location: str) -> list[str] | str:
    """Return the names of the true cells, or "" for an unlabelled row.

    Args:
        has_false_cells: whether the table writes its false values. If not, a blank row has no label that applies.
    """
    values = {name: str(cell).casefold() for name, cell in cells.items()}
    if set(values.values()) <= {"-1", "nan"} or (has_false_cells and not any(values.values())):
        return ""
    for name, value in values.items():
        if value not in {"", *TRUE_CELLS, *FALSE_CELLS}:
            raise InputError(f"{location}: the label column '{name}' contains '{value[:60]}'. Expected 0 or 1.")
    return [name for name, value in values.items() if value in TRUE_CELLS]
