"""Reading documents and their summaries from the columns of a table."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from training.data.formats import format_location
from training.data.report import Report
from training.data.structured_cells import decode_cell
from training.data.table_reader import TableReader
from training.data.tables import Table, are_ids, is_free_text, normalize_heading
from training.tasks.common.reading import (
    format_column_mapping,
    format_split_suffix,
    make_missing_column_error,
    normalize_column_settings,
)
from training.tasks.translate.files import Pair
from zoo.common.errors import InputError
from zoo.tasks.summarize import SummarizeRecipe, SummaryColumns

# In order of priority, and in the form that `normalize_heading` returns.
DOCUMENT_HEADINGS = ["document", "article", "articletext", "dialogue", "dialog", "conversation", "transcript", "report",
                     "fulltext", "text", "body", "content", "sourcetext", "source", "src", "input"]  # fmt: skip
SUMMARY_HEADINGS = ["summary", "summaries", "highlights", "abstract", "abstracttext", "tldr", "reference", "references",
                    "referencesummary", "targettext", "target", "tgt", "output"]  # fmt: skip
LIST_CONTENTS = {  # by the heading of a column of lists
    **dict.fromkeys(("summaries", "references"), "references"),
    **dict.fromkeys(("highlights", "abstract", "abstracttext"), "sentences"),
}


def read_summary_tables(splits: dict[Path, str | None], recipe: SummarizeRecipe, report: Report) -> Iterator[Pair]:
    """Yield a pair for each summary of each row."""
    settings = recipe.direction
    configured_headings = normalize_column_settings(*settings.source.split("+"), *settings.target.split("+"))

    def is_header(cells: list[str]) -> bool:
        headings = {_remove_number(cell) for cell in cells} | set(map(normalize_heading, cells))
        return bool(headings & {*configured_headings, *DOCUMENT_HEADINGS, *SUMMARY_HEADINGS})

    for path, split in splits.items():
        table = TableReader(path, recipe, report, is_header).read_table()
        document_indices, summary_indices = _find_columns(table, settings)
        document_names = " + ".join(table.names[index] for index in document_indices)
        summary_names = [table.names[index] for index in summary_indices]
        mapping = format_column_mapping(table, f"{document_names} -> {', '.join(summary_names)}")
        rows = table.select_rows(mapping + format_split_suffix(split), document_indices + summary_indices)
        for row_number, cells, row_split in rows:
            location = format_location(path, row_number)
            parts = [text for cell in cells[: len(document_indices)] for text in _list_texts(cell, location)]
            summaries = [
                summary
                for name, cell in zip(summary_names, cells[len(document_indices) :], strict=True)
                for summary in _list_summaries(cell, name, settings, location)
                if summary
            ]
            if not (any(parts) or summaries):
                report.record_skipped_input(location, "the document and the summary are blank")
            for summary in summaries or [""]:
                yield Pair("\n".join(parts), summary, row_split or split, path, row_number)


def _find_columns(table: Table, settings: SummaryColumns) -> tuple[list[int], list[int]]:
    """The columns that form the document, and those that each have a summary of it."""

    def find_named_columns(setting: str) -> list[int]:
        return [index for name in filter(None, setting.split("+")) if (index := table.find_column(name)) is not None]

    def find_known_columns(known_headings: list[str], excluded: list[int]) -> list[int]:
        """The first known heading with its numbered variants. A column such as `source` may only hold a category."""
        headings = {index: _remove_number(name) for index, name in enumerate(table.names) if index not in excluded}
        groups = [[index for index in headings if headings[index] == known] for known in known_headings]
        return min(filter(None, groups), key=lambda group: group[0] not in text_columns, default=[])

    def compute_mean_length(index: int) -> float:
        cells = table.get_column(index)
        return sum(len(str(cell)) for cell in cells) / max(len(cells), 1)

    text_columns = [index for index in range(table.width) if is_free_text(table.get_column(index))]
    documents = find_named_columns(settings.source)
    summaries = find_named_columns(settings.target) or find_known_columns(SUMMARY_HEADINGS, documents)
    documents = documents or find_known_columns(DOCUMENT_HEADINGS, summaries)[:1]
    # Of two columns of text, the first is the document.
    candidates = (
        [index for index in range(2) if not are_ids(table.get_column(index))] if table.width == 2 else text_columns
    )
    remaining = sorted(set(candidates) - {*documents, *summaries})
    if len(remaining) == (not documents) + (not summaries):
        documents = documents or remaining[:1]
        summaries = summaries or remaining[-1:]
    if not (documents and summaries):
        raise make_missing_column_error(table, "target" if documents else "source")
    is_inferred = not (settings.source and settings.target)
    if is_inferred and compute_mean_length(summaries[0]) > sum(map(compute_mean_length, documents)):
        raise InputError(
            f"{table.describe_columns()}, and '{table.names[summaries[0]]}' is too long to be the summary of "
            f"'{table.names[documents[0]]}'. Choose two with --set source=NAME --set target=NAME."
        )
    return documents, summaries


def _remove_number(heading: str) -> str:
    return re.sub(r"\d+$", "", normalize_heading(heading))


def _list_texts(cell: Any, location: str) -> list[str]:
    if isinstance(cell, str) and cell.startswith(('["', "['")):
        cell = decode_cell(cell)
    texts = cell if isinstance(cell, list) else [cell]
    if not all(isinstance(text, str) for text in texts):
        raise InputError(f"{location}: expected a text or a list of texts, not {str(cell)[:60]}.")
    return texts


def _list_summaries(cell: Any, name: str, settings: SummaryColumns, location: str) -> list[str]:
    texts = _list_texts(cell, location)
    content = LIST_CONTENTS.get(normalize_heading(name)) if settings.summary_list == "auto" else settings.summary_list
    if len(texts) > 1 and not content:
        raise InputError(
            f"{location}: '{name}' is a list. Add --set summary_list=references if each item is a whole summary, "
            "or --set summary_list=sentences if the items form one."
        )
    return [" ".join(texts)] if content == "sentences" else texts
