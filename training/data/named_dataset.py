"""A dataset that `--data` accepts by name."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from training.data.dataset import DataSource
from zoo.storage.directories import get_cache_directory, get_data_directory
from zoo.storage.files import write_atomically


@dataclass(frozen=True)
class NamedDataset:
    description: str
    directory: str
    # Called with the output directory and, unless the data is generated, a download directory.
    write_files: Callable[..., None]
    generated: bool = False
    next_make_arguments: str = ""  # for generated data, the make arguments that train on real data
    file: str = ""  # the only file to read in the directory, if any
    languages: tuple[str, ...] = ()
    dependencies: tuple[str, ...] = ()  # the named datasets that it depends on
    supports_recipe: Callable[[Any], bool] = lambda _: True  # for generated data, whether it supports a recipe

    def fetch_source(self) -> DataSource:
        """Download or generate the data on first use."""
        path = (get_cache_directory() if self.generated else get_data_directory()) / self.directory
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(f"{path}.lock"):
                if not path.exists():
                    self._create_directory(path)
        return DataSource(path / self.file, self.languages)

    def _create_directory(self, path: Path) -> None:
        download_directory = Path(f"{path}.downloads")  # Kept after a failure, so that the next attempt resumes.
        with write_atomically(path) as temporary_path:
            temporary_path.mkdir()
            if self.generated:
                self.write_files(temporary_path)
            else:
                self.write_files(temporary_path, download_directory)
        shutil.rmtree(download_directory, ignore_errors=True)
