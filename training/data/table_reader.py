"""Reading a table, with detection of its format, separator and header."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice, repeat, zip_longest
from pathlib import Path
from typing import Any

from training.data.delimited import QuoteError, Row, has_stray_quotes, split_lines
from training.data.formats import JSON, SPREADSHEETS, SUPPORTED_FORMATS, format_location, reject_unsupported_format
from training.data.records import iterate_json_records, iterate_parquet_records, read_json
from training.data.report import Report
from training.data.spreadsheets import NumericCell, open_sheet
from training.data.tables import StrippedCell, Table, is_categorical, normalize_heading
from training.data.text_files import get_suffix, read_lines
from zoo.common.errors import InputError
from zoo.config.recipe import ReadOptions

SEPARATORS = "\t|;,"  # In tie-breaking order: the rarest in text is first.
SAMPLE_SIZE = 500  # rows
MAX_TITLE_ROWS = 3  # multi-cell rows that may precede a header
SHORT_NAME = re.compile(r"[\w()/-]+( [\w()/-]+)?")


@dataclass
class TableReader:
    """Reads one file as a table.

    Args:
        is_header: recognises the header by its headings, if the format does not mark it.
        has_prose: whether cells contain free text. This enables multiline cells and detection of unknown headers.
        min_width: the minimum number of columns.
    """

    path: Path
    options: ReadOptions
    report: Report
    is_header: Callable[[list[str]], bool] = lambda _: False
    has_prose: bool = True
    min_width: int = 2

    def read_table(self, separator: str = "") -> Table:
        reject_unsupported_format(self.path)
        suffix = get_suffix(self.path)
        if suffix in JSON:
            return self._read_records(
                lambda: iterate_json_records(read_json(self.path, self.options.encoding), self.path)
            )
        if suffix == ".parquet":
            return self._read_records(lambda: iterate_parquet_records(self.path))
        if suffix in SPREADSHEETS:
            return self._split_header(open_sheet(self.path, self.options.sheet, self.report).iterate_rows(), "")
        separator = separator or self._detect_separator()
        return self._split_header(self._read_delimited(separator), separator)

    def _read_records(self, iterate_records: Callable[[], Iterator[tuple[int, Any]]]) -> Table:
        """Make one column per key of any record. Collecting the keys takes a separate pass."""

        def get_fields(row_number: int, record: Any) -> dict[str, Any]:
            if not isinstance(record, dict):
                location = format_location(self.path, row_number)
                raise InputError(f"{location}: not a JSON object. Write one object per line, or one array of objects.")
            if isinstance(record.get("translation"), dict):  # Hugging Face nests the languages.
                record = {key: value for key, value in record.items() if key != "translation"} | record["translation"]
            return {key.strip().casefold(): _normalize_cell(value) for key, value in record.items()}

        keys = list(dict.fromkeys(key for pair in iterate_records() for key in get_fields(*pair)))
        if not keys:
            raise InputError(f"{self.path} contains no records.")
        rows = (
            (row_number, list(map(get_fields(row_number, record).get, keys, repeat(""))))
            for row_number, record in iterate_records()
        )
        sample = list(islice(rows, SAMPLE_SIZE))
        cells = [cells for _, cells in sample]
        return Table(self.path, self.report, keys, cells, chain(sample, rows), min_width=self.min_width)

    def _read_delimited(self, separator: str) -> Iterator[Row]:
        lines = read_lines(self.path, self.options.encoding)
        try:
            for row_number, cells in split_lines(lines, separator, self.has_prose):
                if "\n" in "".join(cells) and has_stray_quotes(cells, separator):
                    self._report_unbalanced_quote(row_number, cells)
                yield row_number, cells
        except QuoteError as error:
            row_number, cause = error.args
            hint = 'Close each quote, and write " inside one as "".'
            raise InputError(f"{self.path}, line {row_number}: {cause}. {hint}") from None

    def _report_unbalanced_quote(self, row_number: int, cells: list[str]) -> None:
        last_line = row_number + "".join(cells).count("\n")
        message = (
            f"one cell spans lines {row_number} to {last_line}, which each look like a row. Check for a stray quote"
        )
        self.report.add_warning(format_location(self.path, row_number), message)

    def _detect_separator(self) -> str:
        """Prefer a separator that yields a known header, then a tab, then the one with the most rows of equal width."""
        head = list(islice(read_lines(self.path, self.options.encoding), 50))

        def score_separator(separator: str) -> tuple[bool, bool, float]:
            rows: list[list[str]] = []
            with suppress(QuoteError):
                parsed = _drop_empty_rows(split_lines(head, separator, self.has_prose))
                rows += (cells for _, cells in parsed if cells[0][:2] != "# ")
            wide_rows = [cells for cells in rows if len(cells) > 1]
            widths = Counter(len(cells) if separator != "\t" else 0 for cells in wide_rows)
            fraction = max(widths.values(), default=0) / max(len(rows), 1)
            has_known_header = any(map(self.is_header, wide_rows[: MAX_TITLE_ROWS + 1]))
            return has_known_header, separator == "\t" and fraction > 0.5, fraction

        separator = max(SEPARATORS, key=score_separator)
        has_header, _, fraction = score_separator(separator)
        if has_header or fraction > 0.5:
            return separator
        if self.min_width == 1:
            return "\t" if get_suffix(self.path) == ".tsv" else ","
        hint = f"Use {SUPPORTED_FORMATS}. For two aligned files, pass their directory."
        raise InputError(
            f"{self.path}: expected at least two columns, separated by tabs, commas, semicolons or pipes. {hint}"
        )

    def _split_header(self, stored_rows: Iterator[Row], separator: str) -> Table:
        stored_head = list(islice(stored_rows, SAMPLE_SIZE))
        rows = _drop_empty_rows(chain(stored_head, stored_rows))
        head = list(islice(rows, SAMPLE_SIZE))
        start, header = self._find_header([cells for _, cells in head])
        title_row_count = start - 1 if header else start
        for row_number, cells in head[:title_row_count]:
            if not cells[0].startswith("#"):
                self.report.record_skipped_input(format_location(self.path, row_number), "it precedes the table")
        unknown_header: list[str] = []
        if not header and self._is_unknown_header([cells for _, cells in head[start:]]):
            row_number, unknown_header = head[start]
            reason = f"it is a header with unknown headings: {', '.join(unknown_header)}"
            self.report.record_skipped_input(format_location(self.path, row_number), reason)
            start += 1
        headings = [normalize_heading(cell) for cell in header]
        # It matches the first heading, and rejects most rows at their first character.
        heading_pattern = re.compile(r"[\W_]*".join(["", *"".join(headings[:1]), ""]))

        def is_data(row: Row) -> bool:  # Concatenated files repeat their header.
            may_be_header = header and heading_pattern.fullmatch(row[1][0].casefold())
            return not may_be_header or list(map(normalize_heading, row[1])) != headings

        sample = [cells for _, cells in filter(is_data, head[start:])]
        header_number = head[start - 1][0] if header or unknown_header else 0
        header_width = len(dict(stored_head).get(header_number, ()))
        if header and sample and all(len(cells) == header_width + 1 and cells[0].isdecimal() for cells in sample):
            header = ["", *header]  # R writes row numbers in a first column without a heading.
        [(padded_width, _)] = Counter(len(cells) for _, cells in stored_head if any(map(bool, cells))).most_common(1)
        rows = filter(is_data, chain(head[start:], rows))
        return Table(
            self.path,
            self.report,
            header,
            sample,
            rows,
            separator,
            unknown_header,
            padded_width,
            self.min_width,
            header_number,
            header_width,
        )

    def _find_header(self, rows: list[list[str]]) -> tuple[int, list[str]]:
        """Return the index of the first data row, and the known header that precedes it, if any."""
        wide_row_indices = [index for index, cells in enumerate(rows) if sum(map(bool, cells)) > 1]
        candidates = wide_row_indices[: MAX_TITLE_ROWS + 1] if self.options.header is not False else []
        for index in candidates:
            cells = self._mask_categories(rows[index], rows) if self.has_prose else rows[index]
            if self.is_header(cells):
                return index + 1, rows[index]
            if cells != rows[index]:  # It is data, and a header precedes all data.
                break
        if self.min_width == 1 and rows:
            if self.options.header is not False and len(rows[0]) == 1 and self.is_header(rows[0]):
                return 1, rows[0]
            if len(wide_row_indices) <= len(rows) / 2:
                return 0, []
        if not wide_row_indices:
            raise InputError(f"{self.path}: expected at least two columns." if rows else f"{self.path} is empty.")
        return wide_row_indices[0], []

    @staticmethod
    def _mask_categories(row: list[str], rows: list[list[str]]) -> list[str]:
        """Return `row` with "" for the cells that recur in a categorical column. Those are labels, not headings."""
        other_rows = [
            cells for cells in rows if list(map(normalize_heading, cells)) != list(map(normalize_heading, row))
        ]
        columns = ([cells[index] for cells in other_rows if len(cells) > index] for index in range(len(row)))
        return [
            "" if cell in column and is_categorical(column) else cell for cell, column in zip(row, columns, strict=True)
        ]

    def _is_unknown_header(self, rows: list[list[str]]) -> bool:
        """Whether the first row has only short names, and a column below it has almost none (in any language)."""
        if self.options.header != "auto":
            return self.options.header
        columns = [column for column in islice(zip_longest(*rows[1:], fillvalue=""), 2) if sum(map(bool, column)) > 2]
        has_sentences = any(
            sum(bool(SHORT_NAME.fullmatch(cell)) for cell in column) < len(column) / 50 for column in columns
        )
        is_data = self._mask_categories(rows[0], rows) != rows[0]
        return self.has_prose and has_sentences and all(map(SHORT_NAME.fullmatch, rows[0])) and not is_data


def _drop_empty_rows(rows: Iterable[Row]) -> Iterator[Row]:
    """Yield the non-empty rows, without their trailing empty cells."""
    for row_number, cells in rows:
        cells = list(map(_normalize_cell, cells))
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield row_number, cells


def _normalize_cell(value: Any) -> Any:
    if type(value) is str and value == value.strip():  # nearly every cell
        return value
    if isinstance(value, list | dict | bytes | NumericCell):
        return value
    if isinstance(value, float) and value.is_integer():  # pandas stores integers as floats if any is missing.
        value = int(value)
    text = "" if value is None else str(value)
    return text if text == text.strip() else StrippedCell(text)
