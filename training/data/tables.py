"""A format-independent table: a header and rows of cells."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import zip_longest
from pathlib import Path
from typing import Any, Self

from training.data.delimited import Row
from training.data.formats import format_location
from training.data.report import Report
from training.data.splits import SPLIT_ALIASES, parse_split
from training.data.spreadsheets import NumericCell
from zoo.common.errors import InputError, make_unknown_name_error

ID = re.compile(r"[\w.:#-]*\d")
TRUE_CELLS = {"1", "1.0", "true", "yes", "y", "x"}
FALSE_CELLS = {"0", "0.0", "false", "no", "n"}
PRODIGY_ANSWERS = {"accept", "reject", "ignore"}  # the values of `answer` in Prodigy's exports


class StrippedCell(str):
    """A text without its surrounding whitespace. Character offsets refer to the `unstripped` text."""

    unstripped: str

    def __new__(cls, text: str) -> Self:
        cell = super().__new__(cls, text.strip())
        cell.unstripped = text
        return cell


@dataclass
class Table:
    """A cell is stripped text, or in JSON and Parquet also a list or an object. Empty rows are removed."""

    path: Path
    report: Report
    header: list[str]  # empty if the table has no header
    sample: list[list[Any]]  # the first rows
    rows: Iterator[Row]  # all rows; can be iterated only once
    separator: str = ""
    unknown_header: list[str] = field(default_factory=list)  # a header that was skipped, as it has no known heading
    padded_width: int = 0  # the stored row width, including trailing empty cells
    min_width: int = 2
    header_number: int = 0  # the row number of a known or unknown header
    header_width: int = 0  # the stored width of that row, including trailing empty headings

    @cached_property
    def width(self) -> int:
        widths = Counter(len(cells) for cells in self.sample if len(cells) >= self.min_width)
        most_common_width = max(widths, key=widths.__getitem__, default=self.min_width)
        return len(self.header) if self.header and self.separator != "\t" else max(len(self.header), most_common_width)

    @property
    def names(self) -> list[str]:
        """Each column's heading, or else its number."""
        return [
            name or str(column_number) for name, column_number in zip_longest(self.header, range(1, self.width + 1))
        ]

    def get_column(self, index: int) -> list[Any]:
        """Return the non-empty cells of column `index` in the sample."""
        return [cells[index] for cells in self.sample if len(cells) > index and cells[index]]

    def find_column(self, name: str, default_headings: Iterable[str] = ()) -> int | None:
        """Return the index of column `name` (a heading or a 1-based number), or else of the first default heading."""
        headings = list(map(normalize_heading, self.names))
        if not name:
            return next((headings.index(heading) for heading in default_headings if heading in headings), None)
        if name.isdecimal() and 1 <= int(name) <= self.width:
            return int(name) - 1
        if normalize_heading(name) not in headings:
            raise InputError(f"{self.path}: {make_unknown_name_error('column', name, self.names)}")
        return headings.index(normalize_heading(name))

    def find_other_text_column(self, index: int) -> int | None:
        """In a two-column table, return the other column's index, unless it contains only ids or split names."""
        other_index = 1 - index
        cells = self.get_column(other_index)[1:]
        if cells and (are_ids(cells) or all(cell.casefold() in SPLIT_ALIASES for cell in cells)):
            return None
        return other_index

    def select_rows(self, description: str, indices: list[int]) -> Iterator[tuple[int, list[Any], str | None]]:
        """Yield each valid row's number, its cells at `indices`, and its split. `description` goes in the report."""
        split_index = self.find_column("", ["split", "set"])
        answer_index = self._find_prodigy_answer_column(indices)
        unused = [name for index, name in enumerate(self.names) if index not in (*indices, split_index, answer_index)]
        if unused:
            description += f" (not read: {', '.join(unused)})"
        self.report.record_read_file(self.path, description)
        for row_number, cells in self.rows:
            location = format_location(self.path, row_number)
            if len(cells) > self.width and self.separator not in list(",;|"):
                self.report.record_skipped_input(location, f"{len(cells)} cells where the table has {self.width}")
                continue
            cells = self.align_row(row_number, cells)
            if answer_index is not None and cells[answer_index] in ("reject", "ignore"):
                self.report.record_skipped_input(location, f"its answer is '{cells[answer_index]}'")
                continue
            split_name = "" if split_index is None or split_index in indices else str(cells[split_index])
            yield row_number, get_cells(cells, indices), parse_split(split_name, location) if split_name else None

    def _find_prodigy_answer_column(self, selected_indices: list[int]) -> int | None:
        index = self.find_column("", ["answer"])
        if index is None or index in selected_indices:
            return None
        return index if set(map(str, self.get_column(index))) <= PRODIGY_ANSWERS else None

    def align_row(self, row_number: int, cells: list[Any]) -> list[Any]:
        """Return the row with exactly one cell per column."""
        if len(cells) <= self.width:
            return cells + [""] * (self.width - len(cells))
        location = format_location(self.path, row_number)
        last_index = self.width - 1
        if len(cells) <= self.padded_width or self.width == 1:
            # The extra cells are in padding columns. They continue the only text column, or annotate a label.
            if self.ends_with_text:
                self.report.add_warning(location, f"cells {self.width} to {len(cells)} are joined as one text")
                return [*cells[:last_index], f"{self.separator or ','} ".join(cells[last_index:])]
            if last_index not in self._text_columns and self.get_column(last_index).count(cells[last_index]) > 1:
                self.report.add_warning(location, f"the cells after column {self.width} are not read")
                return cells[: self.width]
        hint = f" Put double quotes around text that contains {self.separator!r}." if self.separator else ""
        raise InputError(f"{location}: {len(cells)} cells, but the table has {self.width} columns.{hint}")

    def describe_columns(self) -> str:
        """Describe the columns, for an error message about column selection."""
        if self.header or self.unknown_header:
            return f"{self.path} has the columns {', '.join(self.unknown_header or self.names)}"
        cells = (f"{name}: {str(cell)[:30]!r}" for name, cell in zip(self.names, self.sample[0], strict=False))
        return f"{self.path} has no known header for its columns ({', '.join(cells)})"

    @property
    def ends_with_text(self) -> bool:
        """Whether the last column is the only one with free text."""
        return self._text_columns == [self.width - 1]

    @cached_property
    def _text_columns(self) -> list[int]:
        columns = {index: self.get_column(index) for index in range(self.width)}
        return [index for index, cells in columns.items() if self.width == 1 or is_free_text(cells)]


def get_cells(cells: list[Any], indices: list[int]) -> list[Any]:
    """Return the cells at `indices`. Only these are validated against their spreadsheet display format."""
    selected = [cells[index] for index in indices]
    for position, cell in enumerate(selected):
        if isinstance(cell, NumericCell):
            cell.validate()
            selected[position] = str(cell)
    return selected


def normalize_heading(cell: str) -> str:
    """Map variants such as `Image Name`, `image_name` and `imageName` to the same heading."""
    return re.sub(r"[\W_]", "", cell.casefold())


def are_ids(cells: Iterable[Any]) -> bool:
    """Whether a column contains only numbers or ids, such as 7, 0.5 or s-7."""
    return all(ID.fullmatch(str(cell)) for cell in cells)


def is_categorical(cells: list[Any]) -> bool:
    """Whether a column contains a few short values that recur, as labels do."""
    texts = list(map(str, cells))
    return len(set(texts)) <= max(len(texts) // 2, 2) and sum(len(text.split()) for text in texts) < 4 * len(texts)


def is_free_text(cells: list[Any]) -> bool:
    return not (are_ids(cells) or is_categorical(cells))
