"""Reporting results: one line of standard output, or one row of `--output`, per input."""

import json
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import typer

from training.cli.attention_files import get_attention_paths, is_page, save_attention
from training.cli.inputs import Inputs, InputText
from training.cli.outputs import OutputFile
from training.cli.table_writers import ColumnTypes
from training.common.console import format_scores, log_message
from training.data.stored_tables import StoredTable
from zoo.common.batching import iterate_batches
from zoo.common.errors import InputError

Fields = dict[str, Any]
ResultFormatter = Callable[[Any], tuple[str, Fields]]  # result -> its plain text and its JSON fields
MAX_PLOTTED_LINES = 1000


def _select_plot_results(_: list[Any], results: list[Any]) -> tuple[Iterable[Any], int]:
    return [None if isinstance(result, InputError) or result.is_blank else result for result in results], len(results)


class AttentionExport(NamedTuple):
    """How `--attention` plots the input lines of a command."""

    file: Path
    # (texts, results) -> the results to plot, and their count. By default, the results have their attention already.
    compute_results: Callable[[list[Any], list[Any]], tuple[Iterable[Any], int]] = _select_plot_results
    # text -> a lower bound on its number of weights in the page
    count_min_weights: Callable[[Any], int] = lambda _: 0


def print_lines(
    inputs: Inputs,
    predict: Callable[[list[Any]], Iterable[Any]],
    format_result: ResultFormatter,
    as_json: bool,
    attention_export: AttentionExport | None = None,
    output: OutputFile | None = None,
    column_types: ColumnTypes | None = None,
    batch_size: int | None = None,
) -> None:
    """Predict and print the results for an input of any length, one chunk at a time.

    An invalid line does not affect the others. Attention is plotted last, so that a plotting error loses no result.

    Args:
        predict: returns a result or an InputError for each text. If it is lazy, progress is reported for each row.
        output: receives the results in place of standard output, unless `as_json` is set.
        column_types: the JSON fields that are columns of `output`, with their types.
        batch_size: the number of texts for each call of `predict`, if a whole chunk would delay the first result.
    """
    latest_line: deque[InputText] = deque(maxlen=1)

    def iterate_latest_lines() -> Iterator[InputText]:
        """A writer requests each stored row right after its result, so no other input needs to be buffered."""
        while latest_line:
            yield latest_line.pop()

    stored_table = inputs.read_stored(iterate_latest_lines()) if output else None
    chunks = [_collect_lines_to_plot(inputs, attention_export)] if attention_export else inputs
    texts_to_plot = []
    results_to_plot = []
    has_errors = False

    def iterate_fields() -> Iterator[Fields]:
        nonlocal has_errors
        for lines in chunks:
            texts = [line.text for line in lines if not isinstance(line.text, InputError)]
            results = chain.from_iterable(map(predict, iterate_batches(texts, batch_size or len(texts))))
            for line in lines:
                is_invalid = isinstance(line.text, InputError)
                result = line.text if is_invalid else next(results)
                text, fields = _format_and_log(result, format_result, line.location)
                has_errors |= "error" in fields
                if as_json or not output:
                    print(json.dumps(fields, ensure_ascii=False) if as_json else " ".join(text.splitlines()))
                if attention_export:
                    texts_to_plot.append("" if is_invalid else line.text)
                    results_to_plot.append(result)
                latest_line.append(line)
                yield fields
            sys.stdout.flush()

    _consume_results(iterate_fields(), output, stored_table, column_types)
    if attention_export:
        save_attention(attention_export.file, *attention_export.compute_results(texts_to_plot, results_to_plot))
    if has_errors:
        raise typer.Exit(2)


def print_files(
    inputs: list[Path],
    kind: str,
    find_files: Callable[[Path], list[Path]],
    predict: Callable[[list[Path]], Iterable[Any]],
    format_result: ResultFormatter,
    as_json: bool,
    attention: Path | None,
    output: OutputFile | None = None,
    column_types: ColumnTypes | None = None,
) -> None:
    """Predict and print the result for each file of `inputs`. An invalid file does not affect the others.

    Args:
        kind: the media type, for messages, and as the JSON key and the heading of the path.
        find_files: lists the files of that type in a directory.
    """
    files = expand_directories(inputs, kind, find_files)
    if attention:
        output_paths = get_attention_paths(attention, len(files))
        if set(map(Path.resolve, output_paths)) & set(map(Path.resolve, files)):
            raise InputError(f"--attention {attention} would overwrite an input. Choose another name.")
    should_print_paths = any(path.is_dir() for path in inputs)  # The user does not know a directory's file order.
    results = predict(files)
    results_to_plot = []
    has_errors = False

    def iterate_fields() -> Iterator[Fields]:
        nonlocal has_errors
        for file, result in zip(files, results, strict=True):
            is_error = isinstance(result, InputError)
            has_errors |= is_error
            location = "" if is_error else str(file)  # The error message already contains the path.
            text, fields = _format_and_log(result, format_result, location)
            if as_json:
                print(json.dumps({kind: str(file), **fields}, ensure_ascii=False), flush=True)
            elif not output:
                print(f"{file}\t{text}" if should_print_paths else text, flush=True)
            if attention:
                results_to_plot.append(None if is_error else result)
            yield fields

    stored_table = StoredTable([kind], ([str(file)] for file in files), len(files))
    _consume_results(iterate_fields(), output, stored_table, column_types)
    if attention:
        save_attention(attention, results_to_plot, len(results_to_plot))
    if has_errors:
        raise typer.Exit(2)


def _consume_results(
    results: Iterator[Fields], output: OutputFile | None, source: StoredTable | None, column_types: ColumnTypes | None
) -> None:
    if output and source:
        output.write_table(source, column_types or {}, results)
    else:
        deque(results, maxlen=0)


def expand_directories(inputs: list[Path], kind: str, find_files: Callable[[Path], list[Path]]) -> list[Path]:
    files = []
    for path in inputs:
        matches = find_files(path) if path.is_dir() else [path]
        if not matches:
            raise InputError(f"{path} contains no {kind} files. Pass the files, or a directory that contains them.")
        files += matches
    return files


def _format_and_log(result: Any, format_result: ResultFormatter, location: str) -> tuple[str, Fields]:
    """Return the text and the JSON fields of `result`, and log its error or warnings."""
    prefix = f"{location}: " if location else ""
    if isinstance(result, InputError):
        log_message(f"{prefix}{result}", style="red")
        return "", {"error": str(result)}
    text, fields = format_result(result)
    for warning in fields.get("warnings", ()):
        log_message(f"{prefix}{warning}", style="yellow")
    return text, fields


def _collect_lines_to_plot(chunks: Iterable[list[InputText]], attention_export: AttentionExport) -> list[InputText]:
    """Read all lines, and validate their count, the output paths and the page size before inference."""
    from zoo.plots.page import validate_page_size

    lines = list(islice(chain.from_iterable(chunks), MAX_PLOTTED_LINES + 1))
    if len(lines) > MAX_PLOTTED_LINES:
        raise InputError(f"--attention supports at most {MAX_PLOTTED_LINES} lines. Pass fewer lines.")
    get_attention_paths(attention_export.file, len(lines))
    if is_page(attention_export.file):
        texts = [line.text for line in lines if not isinstance(line.text, InputError)]
        validate_page_size(sum(map(attention_export.count_min_weights, texts)))
    return lines


def format_score_table(scores: Fields) -> Iterator[str]:
    """Yield one line with the numeric scores, then one per metric signature and one per row of a score table."""
    yield format_scores(scores)
    for name, value in scores.items():
        if isinstance(value, str):
            yield f"{name}  {value}"
        elif isinstance(value, dict):
            yield from (f"  {label:14}{row['count']:7,}  {format_scores(row)}" for label, row in value.items())
