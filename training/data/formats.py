"""Identifying data files by name and suffix."""

import re
from functools import lru_cache
from pathlib import Path

from training.data.report import Report
from training.data.text_files import get_suffix
from zoo.common.errors import InputError
from zoo.storage.files import list_visible_files

JSON = (".json", ".jsonl", ".ndjson")
SPREADSHEETS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
TABLES = (".csv", ".tsv", ".parquet", *JSON, *SPREADSHEETS)
SUPPORTED_FORMATS = "CSV, TSV, JSON, JSON Lines, Parquet, a spreadsheet or plain text"
# Any other suffix is read as text, since corpora use arbitrary suffixes: train.de, eng.testa, test.annotated.
UNSUPPORTED_SUFFIX = re.compile(
    r"\.(tmx|xliff|xlf|xml|sgm|html?|po|srt|vtt|ass|ya?ml|toml|conllu|ann|spacy|pdf|docx?|odt|rtf|numbers|arrow|feather"
    r"|avro|orc|tfrecords?|h5|hdf5|np[yz]|mat|pkl|pickle|db|sqlite3?|zip|tar|tgz|bz2|xz|zst|7z|rar)"
)
METADATA_FILE_NAME = re.compile(
    r"_*(readme|(licen[sc]es?|about|dataset_infos?)(\.txt|\.json|$)|vocab\.(?!csv|tsv|xls|txt))"
    r"|~\$|.*\.(md|py|ipynb|log|bak)$"
)


def list_data_files(directory: Path, report: Report) -> list[Path]:
    """Return the files under `directory` that may contain examples, sorted by path."""
    files = []
    for path in sorted(list_visible_files(directory)):
        if METADATA_FILE_NAME.match(path.name.lower()):
            report.record_skipped_input(path, "it is documentation or metadata")
        elif UNSUPPORTED_SUFFIX.fullmatch(get_suffix(path)):
            report.record_skipped_input(path, _describe_unsupported_format(path))
        else:
            files.append(path)
    return files


def reject_unsupported_format(path: Path) -> None:
    if UNSUPPORTED_SUFFIX.fullmatch(get_suffix(path)):
        raise InputError(f"{path}: {_describe_unsupported_format(path)}.")


def format_location(path: Path, row_number: int) -> str:
    """Format a row's location in the unit of the file's format: record, row or line."""
    return f"{_format_location_prefix(path)} {row_number}"


@lru_cache  # It is called for every row.
def _format_location_prefix(path: Path) -> str:
    unit = {".json": "record", ".parquet": "row", **dict.fromkeys(SPREADSHEETS, "row")}.get(get_suffix(path), "line")
    return f"{path}, {unit}"


def _describe_unsupported_format(path: Path) -> str:
    return f"the {get_suffix(path)[1:].upper()} format is not supported. Extract or convert it to {SUPPORTED_FORMATS}"
