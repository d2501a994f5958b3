"""A record of the files and rows that a reader used or skipped."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Report:
    """Every file of a directory is in `files_read` or `skipped`, and every skipped row is in `skipped`."""

    files_read: dict[str, str] = field(default_factory=dict)  # path -> a description of the content read
    skipped: dict[str, str] = field(default_factory=dict)  # location of a file or row -> reason
    warnings: dict[str, str] = field(default_factory=dict)  # location of a row that was read -> message

    def record_read_file(self, path: Path | str, description: str) -> None:
        self.files_read[str(path)] = description

    def record_skipped_input(self, location: Path | str, reason: str) -> None:
        self.skipped.setdefault(str(location), reason)

    def add_warning(self, location: Path | str, message: str) -> None:
        self.warnings[str(location)] = message

    def skip_remaining_rows(self, files: Iterable[Path], reason: str) -> None:
        """Record the `files` that are not yet recorded as skipped, with `reason`."""
        for path in files:
            if str(path) not in self.files_read:
                self.record_skipped_input(path, reason)
