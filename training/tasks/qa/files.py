"""Readers for questions with their contexts and answers: SQuAD's JSON, and tables."""

import re
import reprlib
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from training.data.formats import TABLES, format_location, list_data_files
from training.data.report import Report
from training.data.splits import assign_file_splits
from training.data.structured_cells import decode_cell
from training.data.tables import TRUE_CELLS, StrippedCell, Table
from training.data.text_files import get_suffix
from training.tasks.common.reading import drop_json_duplicates, format_split_suffix, make_missing_column_error
from training.tasks.qa.columns import HEADINGS, open_table
from zoo.common.errors import InputError
from zoo.tasks.qa import Columns, QaRecipe

INTEGER = re.compile(r"(-?\d{1,12})(\.0*)?")


class RawAnswer(NamedTuple):
    text: str
    start: int | None  # as the data gives it, which may be wrong


class RawQuestion(NamedTuple):
    question: str
    context: str
    answers: list[RawAnswer]  # empty if the context has no answer
    split: str | None
    location: str


def read_questions(data: Path, recipe: QaRecipe, report: Report) -> Iterator[RawQuestion]:
    splits: dict[Path, str | None] = {data: None}
    files = []
    if data.is_dir():
        files = list_data_files(data, report)
        tables = drop_json_duplicates([path for path in files if get_suffix(path) in TABLES])
        splits = assign_file_splits(tables, data, report)
    for path, split in splits.items():
        table = open_table(path, recipe, report, recipe.columns.question, recipe.columns.context)
        yield from (
            _read_articles(table, split) if "paragraphs" in table.header else _read_rows(table, split, recipe.columns)
        )
    report.skip_remaining_rows(files, "the questions are read from other files")


def _read_articles(table: Table, split: str | None) -> Iterator[RawQuestion]:
    description = f"SQuAD's articles{format_split_suffix(split)}"
    for row_number, [paragraphs], row_split in table.select_rows(description, [table.header.index("paragraphs")]):
        location = article_location = format_location(table.path, row_number)
        try:
            for paragraph_number, paragraph in enumerate(paragraphs, start=1):
                location = paragraph_location = f"{article_location}, paragraph {paragraph_number}"
                for question_number, record in enumerate(paragraph["qas"], start=1):
                    location = f"{paragraph_location}, question {question_number}"
                    answers = [] if record.get("is_impossible") is True else record["answers"]
                    yield make_question(
                        record["question"], paragraph["context"], answers, None, row_split or split, location
                    )
        except KeyError as error:
            raise InputError(f"{location}: the key {error} of SQuAD's format is missing.") from None
        except TypeError, AttributeError:
            raise InputError(f"{location}: expected `paragraphs` and their `qas` to be lists of objects.") from None


def _read_rows(table: Table, split: str | None, columns: Columns) -> Iterator[RawQuestion]:
    indices = []
    for setting, name in columns:
        index = table.find_column(name, HEADINGS[setting])
        if index is not None:
            indices.append(index)
        elif setting != "answer_start":
            raise make_missing_column_error(table, setting)
    question_name, context_name, *answer_names = (table.names[index] for index in indices)
    description = f"{question_name} + {context_name} -> {' at '.join(answer_names)}{format_split_suffix(split)}"
    flag_index = table.find_column("", ["isimpossible"])
    flag_indices = [] if flag_index is None else [flag_index]
    for row_number, cells, row_split in table.select_rows(description, indices + flag_indices):
        question, context, answers, *starts = cells[: len(indices)]
        if flag_indices and str(cells[-1]).casefold() in TRUE_CELLS:
            answers = []
        elif not (isinstance(answers, str) and answers in str(context)):
            answers = decode_cell(answers)
        start = starts[0] if starts else None
        start = decode_cell(start) if isinstance(answers, list) else start
        yield make_question(
            question, context, answers, start, row_split or split, format_location(table.path, row_number)
        )


def make_question(
    question: Any, context: Any, answers: Any, start: Any, split: str | None, location: str
) -> RawQuestion:
    """`answers` is a text, a list of texts, or SQuAD's or Hugging Face's objects with `text` and `answer_start`."""
    if not (isinstance(question, str) and isinstance(context, str)):
        raise InputError(
            f"{location}: the question and the context must be strings, not {reprlib.repr((question, context))}."
        )
    raw_answers = [answer for answer in _parse_answers(answers, start, location) if answer.text]
    return RawQuestion(question.strip(), _unstrip_cell(context), raw_answers, split, location)


def _parse_answers(answers: Any, start: Any, location: str) -> Iterator[RawAnswer]:
    if isinstance(answers, dict) and "text" in answers:
        yield from _parse_answers(answers["text"], answers.get("answer_start", start), location)
    elif isinstance(answers, list):
        starts = start if isinstance(start, list) else [start]
        for answer, answer_start in zip_longest(answers, starts[: len(answers)]):
            yield from _parse_answers(answer, answer_start, location)
    elif isinstance(answers, str):
        offset = _parse_offset(start, location)
        text = _unstrip_cell(answers)
        yield RawAnswer(text.strip(), None if offset is None else offset + len(text) - len(text.lstrip()))
    elif answers is not None:
        raise InputError(f"{location}: an answer must be a string or have a `text`, not {reprlib.repr(answers)}.")


def _parse_offset(value: Any, location: str) -> int | None:
    """A negative value, which some tools write for an unknown offset, gives None."""
    if value in (None, ""):
        return None
    if not (match := INTEGER.fullmatch(str(value).strip("[]"))):
        raise InputError(f"{location}: answer_start must be an integer, not {reprlib.repr(value)}.")
    return int(match[1]) if int(match[1]) >= 0 else None


def _unstrip_cell(cell: str) -> str:
    return cell.unstripped if isinstance(cell, StrippedCell) else cell
