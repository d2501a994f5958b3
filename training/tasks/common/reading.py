"""Helper functions for the tasks' data readers."""

from pathlib import Path

from training.data.formats import JSON
from training.data.splits import SPLITS
from training.data.tables import Table, normalize_heading
from zoo.common.errors import InputError


def format_split_suffix(split: str | None) -> str:
    """The suffix that names `split` in a file's description, or an empty string."""
    return f" for {split}" if split else ""


def format_column_mapping(table: Table, mapping: str) -> str:
    """Prefix `mapping`, such as "1 -> 2", with "column" if the table has no header."""
    return mapping if table.header else f"column {mapping}"


def get_split_priority(split: str | None) -> int:
    """An input listed in two splits is assigned to the one with the higher priority, so that no score is inflated."""
    return (None, *SPLITS).index(split)


def normalize_column_settings(*settings: str) -> set[str]:
    """The normalized headings in the column `settings`. Unset values and column numbers are skipped."""
    return {normalize_heading(setting) for setting in settings if setting and not setting.isdecimal()}


def make_missing_column_error(table: Table, setting: str, hint: str = "") -> InputError:
    """The error for a table in which the column for `setting` was not detected. `hint` extends the suggested fix."""
    return InputError(
        f"{table.describe_columns()}, and the {setting} column was not detected. "
        f"Name it with --set {setting}=NAME{hint}."
    )


def drop_json_duplicates(paths: list[Path]) -> list[Path]:
    """Drop each JSON file that has a CSV file of the same stem. Hugging Face datasets can contain both formats."""
    return [path for path in paths if not (path.suffix in JSON and path.with_suffix(".csv") in paths)]


def require_file(path: Path, location: str) -> None:
    """Raise an InputError if the in-memory example at `location` refers to a file that does not exist."""
    if not path.is_file():
        raise InputError(f"{location}: the file {str(path)[:200]} does not exist.")
