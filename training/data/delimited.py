"""Splitting the lines of a CSV or TSV file into cells."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice, tee

Row = tuple[int, list]  # the 1-based row number and the cells

QUOTED = re.compile(r'"((?:[^"]|"")*)"')
csv.field_size_limit(1 << 24)  # A cell may be a whole article.


class QuoteError(ValueError):
    """A CSV file has unbalanced quotes. The arguments are the line number and the cause."""


def split_lines(lines: Iterable[str], separator: str, multiline: bool = True) -> Iterator[Row]:
    """Yield the rows of `lines`.

    Commas and semicolons imply CSV quoting. With tabs and pipes, quotes are literal unless an exporter added them.

    Args:
        separator: a space matches any whitespace, and disables quoting.
        multiline: whether a quoted cell may contain a line break.
    """
    lines = (line.replace("\r", " ").rstrip(" ") + "\n" for line in lines)
    head = list(islice(lines, 200))
    width = next((line.count(separator) + 1 for line in head if separator in line), 1)
    is_quoted = separator in ",;" or _has_exporter_quoting(head, separator)
    numbered_lines = enumerate(chain(head, lines), start=1)
    while entry := next(numbered_lines, None):
        line_number, line = entry
        cells = line[:-1].split(separator.strip(" ") or None)
        if '"' in line and separator != " ":
            cells = [_unquote_cell(cell.strip(), is_quoted) for cell in cells]
            numbered_lines, lookahead = tee(numbered_lines)  # type: ignore[assignment]
            next_lines = (text for _, text in lookahead) if multiline else ()
            reader = csv.reader(chain([line], next_lines), delimiter=separator, skipinitialspace=True, strict=True)
            try:
                parsed = next(reader)
            except csv.Error as error:
                if separator in ",;" and multiline and separator in line:
                    raise QuoteError(line_number, error) from None
            else:
                is_quoted_row = len(parsed) == width and _should_quote(parsed, separator)
                if is_quoted or (is_quoted_row and not has_stray_quotes(parsed, separator)):
                    cells = parsed
                    next(islice(numbered_lines, reader.line_num - 1, reader.line_num - 1), None)
        yield line_number, cells


def has_stray_quotes(cells: list[str], separator: str) -> bool:
    """Whether a row spans several lines that would each be a complete row if its quotes were literal."""
    lines = [line for line in separator.join(cells).strip("\n").split("\n") if line]
    return len(cells) > 1 and len(lines) > 1 and all(line.count(separator) >= len(cells) - 1 for line in lines)


def _should_quote(cells: list[str], separator: str) -> bool:
    return any(separator in cell or "\n" in cell for cell in cells)


def _has_exporter_quoting(lines: list[str], separator: str) -> bool:
    """Whether every cell is quoted or, as in Excel exports, every cell that contains a comma or a quote."""
    rows = [[cell.strip() for cell in line.split(separator)] for line in lines if separator in line]
    matches = [QUOTED.fullmatch(cell) for cells in rows for cell in cells if "," in cell or '"' in cell]
    has_excel_quoting = len(matches) > 1 and all(match and ("," in match[1] or '"' in match[1]) for match in matches)
    return has_excel_quoting or (len(rows) > 1 and all(map(QUOTED.fullmatch, rows[0])) and '"' in "".join(rows[1]))


def _unquote_cell(cell: str, is_quoted: bool) -> str:
    match = QUOTED.fullmatch(cell)
    return match[1].replace('""', '"') if match and (is_quoted or '""' in match[1]) else cell
