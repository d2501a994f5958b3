"""The CoNLL-2012 format, which has one column of bracketed roles per predicate."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from sys import intern

from training.tasks.tagging.tagged import Line, TaggedSentence
from zoo.common.bio_tags import OUTSIDE, VERB
from zoo.common.errors import InputError

BRACKETS = re.compile(r"((?:\([^()*]+)*)\*(\)*)")
WORD_COLUMN = 3
PARSE_COLUMN = 5
FRAMESET_COLUMN = 7


def is_conll(cells: list[str]) -> bool:
    return len(cells) > FRAMESET_COLUMN and bool(BRACKETS.fullmatch(cells[PARSE_COLUMN]))


def split_blocks(lines: Iterable[Line]) -> Iterator[list[Line]]:
    """Split a file with one word per line into sentences, and drop its comments."""
    for _, group in groupby(lines, key=lambda line: bool(line[1])):
        if block := [(line_number, cells) for line_number, cells in group if cells and not cells[0].startswith("#")]:
            yield block


def parse_conll_propositions(block: list[Line], path: Path | str) -> Iterator[TaggedSentence]:
    """Yield one proposition per role column, or the sentence without a predicate if there is no such column."""
    location = f"{path}, line {block[0][0]}"
    width = len(block[0][1])
    for line_number, cells in block:
        if len(cells) != width or width <= FRAMESET_COLUMN:
            expected = width if width > FRAMESET_COLUMN else f"at least {FRAMESET_COLUMN + 1}"
            raise InputError(
                f"{path}, line {line_number}: {len(cells)} columns, but expected {expected} for this sentence."
            )
    words = tuple(intern(cells[WORD_COLUMN]) for _, cells in block)
    frameset_indices = [index for index, (_, cells) in enumerate(block) if cells[FRAMESET_COLUMN] != "-"]
    # OntoNotes has sense, speaker and entity columns before the roles, and coreference after. PropBank has neither.
    first_column = FRAMESET_COLUMN + 1
    is_propbank = width > first_column and all("*" in cells[first_column] for _, cells in block)
    columns = range(first_column, width) if is_propbank else range(11, width - 1)
    for column in columns:
        tags = _convert_brackets_to_bio([(line, cells[column]) for line, cells in block], path)
        verb_indices = [index for index, tag in enumerate(tags) if tag[2:] == VERB]
        if not verb_indices:
            raise InputError(f"{location}: column {column + 1} of this sentence has no predicate, (V*).")
        # In a multi-word verb, the word with the frameset is the predicate.
        predicate = next((index for index in verb_indices if index in frameset_indices), verb_indices[0])
        yield TaggedSentence(words, predicate, tags, location)
    if not columns:
        yield TaggedSentence(words, None, (OUTSIDE,) * len(words), location)


def _convert_brackets_to_bio(column: list[tuple[int, str]], path: Path | str) -> tuple[str, ...]:
    """`(ARG0*`, `*`, `*)` -> B-ARG0, I-ARG0, I-ARG0. For nested spans, the outermost is used."""
    tags: list[str] = []
    open_labels: list[str] = []
    for line_number, cell in column:
        if not (match := BRACKETS.fullmatch(cell)):
            raise InputError(f"{path}, line {line_number}: '{cell}' is not a role in brackets, such as (ARG0* or *).")
        prefix = "I" if open_labels else "B"
        open_labels += match[1].split("(")[1:]
        tags.append(intern(f"{prefix}-{open_labels[0]}") if open_labels else OUTSIDE)
        if len(match[2]) > len(open_labels):
            raise InputError(f"{path}, line {line_number}: '{cell}' closes a bracket that is not open.")
        del open_labels[len(open_labels) - len(match[2]) :]
    if open_labels:
        raise InputError(
            f"{path}, line {column[-1][0]}: unclosed bracket ({open_labels[0]} at the end of the sentence."
        )
    return tuple(tags)
