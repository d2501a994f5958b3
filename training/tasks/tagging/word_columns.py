"""Tables of tagged words: one word and its tag per row, or one sentence's word list and tag list per row."""

import re
import reprlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice, pairwise
from pathlib import Path
from sys import intern
from typing import Any, NamedTuple

from training.data.formats import TABLES, format_location
from training.data.report import Report
from training.data.table_reader import TableReader
from training.data.tables import Table, are_ids, normalize_heading
from training.data.text_files import clean_text, get_suffix, read_lines
from training.tasks.common.reading import format_column_mapping
from training.tasks.tagging.span_tables import find_span_column, read_span_table
from training.tasks.tagging.tagged import Line, TaggedSentence, are_bare_labels, convert_to_bio
from zoo.common.bio_tags import OUTSIDE, TAG_PATTERN
from zoo.common.errors import InputError
from zoo.tasks.tagging import Columns, TaggingRecipe

# Headings are in order of priority.
WORD_HEADINGS = ("tokens", "words", "token", "word", "text")
TAG_HEADINGS = ("nertags", "nertag", "ner", "tags", "tag", "labels", "label")
SENTENCE_ID_HEADINGS = ("sentenceid", "sentid", "sentence")
COLUMN_HINT = "Choose two with --set word=NAME --set tag=NAME, or by number."
# Matches a line whose only possible separator is the space.
SPACE_SEPARATED_LINE = re.compile(r"\s*\S*[^\s,;|] +(\S+ +)*[^\s,;|]+ *|\s*[,;|]( +\S+)+ *")


class Word(NamedTuple):
    text: str
    tag: str
    location: str


def read_word_table(path: Path, recipe: TaggingRecipe, report: Report) -> Iterator[TaggedSentence]:
    table = _open_table(path, recipe, report)
    if find_span_column(table, recipe.columns.tag) is not None:
        yield from read_span_table(table, recipe)
        return
    table = replace(table, sample=[row for row in table.sample if not _is_comment(row, table.width)] or table.sample)
    word_column, tag_column = _find_columns(table, recipe.columns)
    word_cells = table.get_column(word_column)
    tag_cells = table.get_column(tag_column)
    description = (
        f"words from {format_column_mapping(table, table.names[word_column])}, "
        f"tags from {format_column_mapping(table, table.names[tag_column])}"
    )
    if any(isinstance(cell, list) for cell in word_cells):
        has_bare_labels = are_bare_labels([str(tag) for cell in tag_cells for tag in cell], str(path))
        for row_number, (words, tags), split in table.select_rows(description, [word_column, tag_column]):
            yield from parse_tagged_lists(
                words, tags, format_location(path, row_number), split, report, has_bare_labels
            )
        return
    has_bare_labels = are_bare_labels([str(cell) for cell in tag_cells], str(path))
    if has_bare_labels and sum(" " in cell for cell in word_cells) > len(table.sample) / 4:
        raise InputError(f"{path}: expected one word and its tag on each line, and an empty line after each sentence.")
    if has_bare_labels and not recipe.columns.tag and len(set(tag_cells)) > len(set(word_cells)):
        raise InputError(f"{table.describe_columns()}, with more tags than words. {COLUMN_HINT}")
    for words, split in _split_sentences(table, description, word_column, tag_column):
        yield from _make_sentence(words, split, report, has_bare_labels)


def _open_table(path: Path, recipe: TaggingRecipe, report: Report) -> Table:
    tag_headings = {*TAG_HEADINGS, normalize_heading(recipe.columns.tag)} - {""}
    word_headings = {*WORD_HEADINGS, *SENTENCE_ID_HEADINGS, normalize_heading(recipe.columns.word)} - {""}

    def is_header(cells: list[str]) -> bool:
        headings = {normalize_heading(cell) for cell in cells if not cell.isdecimal()}
        return bool(headings & tag_headings and headings & word_headings) and not cells[0].startswith("#")

    lines = () if get_suffix(path) in TABLES else read_lines(path, recipe.encoding)
    first_lines = [line for line in islice(lines, 50) if line.strip()]
    first_lines = [line for line in first_lines if not line.startswith("# ")] or first_lines
    is_space_separated = (
        sum(bool(SPACE_SEPARATED_LINE.fullmatch(line)) for line in first_lines) >= len(first_lines) / 2 > 0
    )
    return TableReader(path, recipe, report, is_header, has_prose=False).read_table(" " if is_space_separated else "")


def parse_tagged_lists(
    words: Any, tags: Any, location: str, split: str | None, report: Report, has_bare_labels: bool
) -> Iterator[TaggedSentence]:
    if not (isinstance(words, list | tuple) and isinstance(tags, list | tuple) and len(words) == len(tags)):
        raise InputError(
            f"{location}: expected a list of words and a list of tags of the same length, "
            f"not {reprlib.repr((words, tags))}."
        )
    pairs = zip(words, tags, strict=True)
    return _make_sentence(
        [Word(str(word), str(tag).strip(), location) for word, tag in pairs], split, report, has_bare_labels
    )


def _find_columns(table: Table, settings: Columns) -> tuple[int, int]:
    """Return the word and tag column indices. Without a header, the words are in the first column that is not ids."""
    word_column = table.find_column(settings.word, WORD_HEADINGS)
    tag_column = table.find_column(settings.tag, TAG_HEADINGS)
    if tag_column is None and not table.header:
        tag_column = _detect_tag_column(table)
    if word_column is None and tag_column is not None and not table.header:
        candidates = (index for index in range(tag_column - 1) if not are_ids(table.get_column(index)))
        word_column = next(candidates, abs(tag_column - 1))
    if word_column is None or tag_column is None:
        raise InputError(f"{table.describe_columns()}. {COLUMN_HINT}")
    return word_column, tag_column


def _detect_tag_column(table: Table) -> int | None:
    """Return the index of the first column of entity tags, or else of the last column if it can contain tags."""
    full_rows = [cells for cells in table.sample if len(cells) == table.width]
    values = [{cells[index].upper() for cells in full_rows} for index in range(table.width)]
    tag_columns = [index for index in range(table.width) if all(map(TAG_PATTERN.fullmatch, values[index]))]
    for index in tag_columns:
        # CoNLL-2003 has phrase chunks before its entities, and a column with only O has no information.
        if not values[index] & {"B-NP", "I-NP", "B-NC", "I-NC"} and values[index] != {OUTSIDE}:
            return index
    last_column = table.width - 1
    return last_column if last_column in tag_columns or last_column == 1 else None


def _split_sentences(
    table: Table, description: str, word_column: int, tag_column: int
) -> Iterator[tuple[list[Word], str | None]]:
    """A sentence ends where its id changes, or at an empty row if empty rows separate the file's sentences."""
    rows = list(table.rows)
    table.rows = iter(_select_word_rows(table, rows, max(word_column, tag_column)))
    columns = [word_column, tag_column]
    if (id_column := table.find_column("", SENTENCE_ID_HEADINGS)) is not None:
        columns.append(id_column)
    selected_rows = list(table.select_rows(description, columns))
    sentence_ids = [
        (row_number, cells[2]) for row_number, cells, _ in selected_rows if id_column is not None and cells[2]
    ]
    starts = _find_sentence_starts([row_number for row_number, _ in rows], sentence_ids)
    words: list[Word] = []
    previous_number = 0
    split = None
    for row_number, cells, row_split in selected_rows:
        if words and not starts.isdisjoint(range(previous_number + 1, row_number + 1)):
            yield words, split
            words = []
            split = None
        words.append(Word(cells[0], cells[1], format_location(table.path, row_number)))
        previous_number = row_number
        split = split or row_split
    yield words, split


def _select_word_rows(table: Table, rows: list[Line], max_column: int) -> list[Line]:
    """Drop comments, and raise an InputError for a row with the wrong number of columns."""
    width = table.width
    word_rows = []
    for row_number, cells in rows:
        if table.separator == " " and width == 2 and len(cells) > 2 and TAG_PATTERN.fullmatch(cells[-1]):
            cells = [" ".join(cells[:-1]), cells[-1]]  # With two columns, the first may contain several words.
        if _is_comment(cells, width):
            if len(cells) <= width == 2 and " " not in cells[0] and cells[0] != "-DOCSTART-":  # It could be a word.
                table.report.record_skipped_input(format_location(table.path, row_number), "it is parsed as a comment")
            continue
        if len(cells) <= max_column or len(cells) > width or (table.separator == " " and len(cells) < width):
            cause = f"{len(cells)} columns, where most lines have {width}" if len(cells) > 1 else ""
            raise InputError(f"{format_location(table.path, row_number)}: {cause or 'expected a word and its tag'}.")
        word_rows.append((row_number, cells))
    return word_rows


def _find_sentence_starts(row_numbers: list[int], sentence_ids: list[tuple[int, str]]) -> set[int]:
    """Return the numbers of the rows that start a sentence. `sentence_ids` has (row number, id) pairs."""
    gaps = {number for previous_number, number in pairwise(row_numbers) if number > previous_number + 1}
    id_changes = {
        number for (_, previous_id), (number, current_id) in pairwise(sentence_ids) if current_id != previous_id
    }
    is_double_spaced = len(gaps) == len(row_numbers) - 1
    return id_changes if sentence_ids and (is_double_spaced or not id_changes <= gaps) else gaps


def _is_comment(cells: list[Any], width: int) -> bool:
    """`#` is a word, not a comment marker, if its row has all `width` columns and ends in a tag."""
    first_cell = str(cells[0])
    last_cell = str(cells[-1])
    if first_cell == "-DOCSTART-":
        return True
    is_word = len(cells) == width and (TAG_PATTERN.fullmatch(last_cell) or re.fullmatch(r"[A-Z$#_-]+", last_cell))
    return first_cell.startswith("#") and not is_word and (first_cell[:2] in "# " or len(cells) != width)


def _make_sentence(
    words: Iterable[Word], split: str | None, report: Report, has_bare_labels: bool
) -> Iterator[TaggedSentence]:
    """Yield the sentence, unless all `words` are blank. A cell with several words is split into one span."""
    nonblank_words = []
    for word in words:
        if clean_text(word.text):
            nonblank_words.append(word)
        else:
            report.record_skipped_input(word.location, f"the word {word.text!r} is blank")
    cell_tags = convert_to_bio(((word.tag, word.location) for word in nonblank_words), has_bare_labels)
    tokens = []
    tags = []
    for word, tag in zip(nonblank_words, cell_tags, strict=True):
        for index, token in enumerate(clean_text(word.text).split()):
            tokens.append(intern(token))
            tags.append(intern(f"I{tag[1:]}") if index and tag != OUTSIDE else tag)
    if tokens:
        yield TaggedSentence(tuple(tokens), None, tuple(tags), nonblank_words[0].location, split)
