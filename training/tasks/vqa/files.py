"""Readers for questions about images: tables, and the JSON files of the VQA dataset (Antol et al. 2015)."""

import re
import reprlib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from training.data.formats import JSON, format_location
from training.data.records import read_json
from training.data.report import Report
from training.data.splits import find_split_in_path
from training.data.structured_cells import decode_cell
from training.data.table_reader import TableReader
from training.data.tables import Table, normalize_heading
from training.data.text_files import get_suffix
from training.tasks.common.images import IMAGE_HEADINGS
from training.tasks.common.reading import format_column_mapping, make_missing_column_error, normalize_column_settings
from zoo.common.errors import InputError
from zoo.preprocessing.image_files import is_image
from zoo.tasks.vqa import Columns, VqaRecipe

HEADINGS = {
    "image": IMAGE_HEADINGS,
    "question": ["question", "query", "prompt"],
    "answer": ["answer", "answers", "multiplechoiceanswer", "label"],
}


class QuestionRow(NamedTuple):
    image: str
    question: str
    answers: list[str]  # The first is the training target.
    split: str | None
    location: str  # the file and line, for messages


def read_question_table(path: Path, recipe: VqaRecipe, report: Report) -> Iterator[QuestionRow]:
    table = TableReader(path, recipe, report, lambda cells: _is_header(cells, recipe.columns)).read_table()
    indices = _find_columns(table, recipe.columns)
    mapping = "{} + {} -> {}".format(*(table.names[index] for index in indices))
    for row_number, (name, question, cell), split in table.select_rows(format_column_mapping(table, mapping), indices):
        location = format_location(path, row_number)
        answers: list[Any] = [
            item.get("answer") if isinstance(item, dict) else item for item in _wrap_list(decode_cell(cell))
        ]
        if not all(isinstance(text, str) for text in (name, question, *answers)):
            raise InputError(
                f"{location}: the image name, question and answers must be strings, "
                f"not {reprlib.repr([name, question, cell])}. Save the images as files."
            )
        yield QuestionRow(name, question, sorted(answers, key=answers.count, reverse=True), split, location)


def read_vqa_document(path: Path, encoding: str) -> dict[str, Any] | None:
    """The content of a file of VQA's questions or annotations, or None for any other file."""
    document = read_json(path, encoding) if get_suffix(path) in JSON else None
    if not isinstance(document, dict):
        return None
    records: Any = document.get("questions") or document.get("annotations")
    is_vqa = isinstance(records, list) and records and isinstance(records[0], dict) and "question_id" in records[0]
    return document if is_vqa and not {"answer", "image"} <= records[0].keys() else None


def read_vqa_rows(documents: dict[Path, Any], root: Path, images: list[Path], report: Report) -> list[QuestionRow]:
    """Joins questions with the annotations of the same split, and with the image whose name ends in its `image_id`."""
    images_by_id = defaultdict(list)
    for image in images:
        images_by_id[_parse_image_id(image.stem)].append(image)
    answers = {}
    rows = []
    try:
        for path, document in documents.items():
            split = find_split_in_path(path, root)
            report.record_read_file(path, f"VQA's {'questions' if 'questions' in document else 'annotations'}")
            for annotation in document.get("annotations", ()):
                answers[split, annotation["question_id"]] = _list_answers(annotation)
        for path, document in documents.items():
            split = find_split_in_path(path, root)
            for number, record in enumerate(document.get("questions", ()), start=1):
                name = _select_image_name(images_by_id, record["image_id"], split)
                row_answers = answers.get((split, record["question_id"]), [])
                rows.append(
                    QuestionRow(name, record["question"].strip(), row_answers, split, f"{path}, question {number}")
                )
    except (KeyError, TypeError, AttributeError) as error:
        cause = f"the key {error} is missing" if isinstance(error, KeyError) else "it has an unexpected structure"
        raise InputError(f"{path} is not in VQA's JSON format: {cause}.") from None
    return rows


def _list_answers(annotation: dict[str, Any]) -> list[str]:
    """The annotators' answers, with those equal to `multiple_choice_answer` first."""
    target = annotation.get("multiple_choice_answer")
    answers = [item["answer"].strip() for item in annotation.get("answers") or ()]
    return sorted(answers, key=lambda answer: answer != target) or [annotation["multiple_choice_answer"].strip()]


def _parse_image_id(text: str) -> str:
    """The number that ends `text`, as in `COCO_train2014_000000000009`, or else all of it."""
    match = re.search(r"(?:^|[_-])0*(\d+)$", text)
    return match[1] if match else text


def _select_image_name(images_by_id: dict[str, list[Path]], image_id: str, split: str | None) -> str:
    candidates = images_by_id.get(_parse_image_id(image_id), [])
    names = {path.name for path in candidates if path.stem == image_id} or {path.name for path in candidates}
    if len(names) > 1:
        names = {name for name in names if find_split_in_path(Path(name), Path()) == split} or names
    if len(names) > 1:
        raise InputError(f"image_id {image_id} is ambiguous: {' or '.join(sorted(names)[:2])}. Rename one of them.")
    return names.pop() if names else f"image id {image_id}"


def _wrap_list(cell: Any) -> list[Any]:
    return cell if isinstance(cell, list) else [cell]


def _is_header(cells: list[str], settings: Columns) -> bool:
    known_headings = {*IMAGE_HEADINGS, *HEADINGS["question"], *normalize_column_settings(*dict(settings).values())}
    has_known_heading = any(normalize_heading(cell) in known_headings for cell in cells)
    return has_known_heading and not any(is_image(Path(cell)) for cell in cells)


def _find_columns(table: Table, settings: Columns) -> list[int]:
    """The indices of the image, question and answer columns. Three columns without a header are in that order."""
    first_cells = table.get_column(0)
    is_in_order = not (table.header or table.unknown_header) and table.width == len(HEADINGS)
    is_in_order &= all(is_image(Path(str(cell))) for cell in first_cells) and not any(dict(settings).values())
    indices = []
    for position, (name, headings) in enumerate(HEADINGS.items()):
        index = position if is_in_order else table.find_column(getattr(settings, name), headings)
        if index is None:
            raise make_missing_column_error(table, name)
        indices.append(index)
    return indices
