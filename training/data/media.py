"""A directory of images or recordings, whose texts are in a table or in sidecar files."""

import os
from collections.abc import Callable, Iterable
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from training.data.file_finder import FileFinder
from training.data.formats import list_data_files
from training.data.report import Report
from training.data.splits import TRAIN, find_split_in_path
from zoo.common.errors import InputError


class MediaKind(NamedTuple):
    file_noun: str  # for messages, such as "recording"
    text_noun: str  # for messages, such as "transcript"
    is_media_file: Callable[[Path], bool]
    sidecar_suffixes: tuple[str, ...]


class MediaDirectory:
    """The files of `data`, which is a directory or a table in one. The caller reports any `ignored` files."""

    def __init__(
        self, data: Path, kind: MediaKind, report: Report, is_ignored: Callable[[Path], Any] = lambda _: False
    ):
        self.kind = kind
        self.report = report
        self.root = data if data.is_dir() else data.parent
        files = [path for path in list_data_files(data, report) if not is_ignored(path)] if data.is_dir() else []
        self.files = list(filter(kind.is_media_file, files))
        files_by_name = {name: path for path in self.files for name in (path, path.with_suffix(""))}
        self.sidecars = {
            path: files_by_name[path.with_suffix("")]
            for path in files
            if path.suffix.lower() in kind.sidecar_suffixes and path.with_suffix("") in files_by_name
        }
        self.other_files = sorted(set(files) - {*self.files, *self.sidecars})

    @property
    def has_sidecars(self) -> bool:
        return len(self.sidecars) > len(self.files) / 2

    def use_sidecars(self) -> dict[Path, Path]:
        """Record the sidecar files as read, and return the media file of each."""
        description = f"the {self.kind.text_noun}s of {len(self.sidecars):,} {self.kind.file_noun}s, in sidecar files"
        self.report.record_read_file(self.root / "*.txt", description)
        return self.sidecars

    def locate_files(self, rows: list[tuple[Path, Any]], from_tables: bool) -> list[tuple[Any, Path]]:
        """Return (row, media file) for each row whose file exists. Report the other rows and the unused files.

        Args:
            rows: (directory of its table, row). A row starts with the file name, and has `split` and `location`.
            from_tables: whether the rows were read from tables, so that the sidecar files are unused.
        """
        finder = FileFinder(self.root, self.kind.is_media_file)
        matches = [(row, finder.find_file(row[0], directory, row.split, row.location)) for directory, row in rows]
        self._report_missing_files([row for row, path in matches if path is None], len(rows))
        located = [(row, path) for row, path in matches if path]
        used_paths = {path for _, path in located}
        self._report_unused_files(used_paths, from_tables)
        splits = _find_directory_splits({path.parent for path in used_paths}, finder.root)
        return [(row._replace(split=row.split or splits.get(path.parent)), path) for row, path in located]

    def _report_missing_files(self, rows: list[Any], total_count: int) -> None:
        file_noun = self.kind.file_noun
        if len(rows) > total_count / 2:
            raise InputError(
                f"{rows[0].location}: no {file_noun} '{rows[0][0]}'. {len(rows):,} of {total_count:,} "
                f"{self.kind.text_noun}s refer to missing files. Put the files under {self.root}."
            )
        for row in rows:
            self.report.record_skipped_input(row.location, f"there is no {file_noun} '{row[0]}'")

    def _report_unused_files(self, used_paths: set[Path], from_tables: bool) -> None:
        text_noun = self.kind.text_noun
        unused_sidecars = self.sidecars if from_tables else ()
        self.report.skip_remaining_rows([*self.other_files, *unused_sidecars], f"the {text_noun}s are in another file")
        real_paths = set(map(os.path.realpath, used_paths))
        unused_media = (path for path in self.files if os.path.realpath(path) not in real_paths)
        self.report.skip_remaining_rows(unused_media, f"it has no matching {text_noun}")


def _find_directory_splits(directories: Iterable[Path], root: Path) -> dict[Path, str | None]:
    """Return the split that each directory's name specifies, if the splits differ and include a held-out one.

    Otherwise the names are ignored: all files may be in `val2017`, or `train` may be a class like `bus`.
    """
    splits = {}
    for directory, normalize in product(directories, (Path.resolve, Path.absolute)):  # Either path may be a symlink.
        if normalize(directory).is_relative_to(normalize(root)):
            splits[directory] = find_split_in_path(normalize(directory), normalize(root))
    distinct_splits = set(splits.values())
    return splits if len(distinct_splits) > 1 and distinct_splits - {None, TRAIN} else {}
