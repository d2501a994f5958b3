"""Listing and reading files, and atomic writes that preserve the previous file after a crash or a full disk."""

import errno
import fcntl
import os
import shutil
import tempfile
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from zoo.common.errors import InputError

UNLOCKED_PREFIX = ".new-"
PARTIAL_PREFIX = ".partial-"
LOCK_FILE = ".writing"
# The lowercased names of the metadata files that operating systems create.
SYSTEM_FILES = {"__macosx", "desktop.ini", "thumbs.db", "ehthumbs.db", "icon\r", "$recycle.bin", "@eadir"}
DISK_FULL_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: {error}") from None


def list_visible_files(directory: Path) -> list[Path]:
    """Every file under `directory`, following symbolic links, except hidden and system files."""
    files = []
    for path in directory.iterdir():
        if path.name.startswith(".") or path.name.lower() in SYSTEM_FILES or path.name.endswith(":Zone.Identifier"):
            continue
        if not path.is_dir():
            files.append(path)
        elif not directory.resolve().is_relative_to(path.resolve()):  # A link to an ancestor is a cycle.
            files += list_visible_files(path)
    return files


def list_versions(directory: Path) -> list[Path]:
    """The numbered directories of a served model, oldest first."""
    return sorted((path for path in directory.glob("*") if path.name.isdecimal()), key=lambda path: int(path.name))


def get_next_version_path(directory: Path, model_file: str) -> Path:
    """The path of the next version. `directory` must be empty, or contain versions that each have `model_file`."""
    versions = list_versions(directory)
    if versions:
        unexpected_paths = [path for path in versions if not (path / model_file).exists()]
    else:
        unexpected_paths = list(directory.glob("[!.]*"))
    if unexpected_paths or directory.is_file():
        detail = f" It contains {unexpected_paths[0].name}." if unexpected_paths else ""
        raise InputError(f"{directory} is not a versioned model directory.{detail} Pass another with --to.")
    return directory / str(int(versions[-1].name) + 1 if versions else 1)


def check_writable(directory: Path) -> None:
    """Raises `InputError` unless `directory` is writable or can be created. It does not create it."""
    existing_path = next(path for path in (directory, *directory.resolve().parents) if os.path.lexists(path))
    try:
        os.rmdir(tempfile.mkdtemp(prefix=".", dir=existing_path))
    except OSError as error:
        raise InputError(f"Cannot write to {directory}: {error.strerror}.") from None


@contextmanager
def report_disk_full() -> Iterator[None]:
    """Converts a disk-full error to `InputError`. Python's and TensorFlow's share only the `strerror` text."""
    try:
        yield
    except Exception as error:
        cause = next((message for message in map(os.strerror, DISK_FULL_ERRORS) if message in str(error)), None)
        if cause is None:
            raise
        file = f" {error.filename}" if isinstance(error, OSError) and error.filename else ""
        raise InputError(f"Cannot write{file}: {cause}. Free disk space, and run the same command again.") from None


@contextmanager
def write_atomically(path: Path, durable: bool = True) -> Iterator[Path]:
    """Yields a temporary path for a file or directory, and renames it to `path` when the context exits normally.

    Args:
        durable: whether to fsync a file before the rename. That is too slow for a cache of many small files.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    _remove_stale_directories(path.parent)
    directory = Path(tempfile.mkdtemp(prefix=UNLOCKED_PREFIX, dir=path.parent))
    try:
        with (directory / LOCK_FILE).open("w") as lock:
            # Lock before the rename, since other writers remove unlocked directories that have PARTIAL_PREFIX.
            fcntl.flock(lock, fcntl.LOCK_EX)
            directory = directory.rename(directory.with_name(directory.name.replace(UNLOCKED_PREFIX, PARTIAL_PREFIX)))
            temporary_path = directory / path.name
            yield temporary_path
            if durable and temporary_path.is_file():
                with temporary_path.open("r+b") as file:
                    os.fsync(file.fileno())
            temporary_path.replace(path)
    except OSError as error:
        if error.errno in DISK_FULL_ERRORS:
            error.filename = str(path)
        raise
    finally:
        shutil.rmtree(directory, ignore_errors=True)


def _remove_stale_directories(parent: Path) -> None:
    """Removes the temporary directories of terminated writers, whose locks the operating system has released."""
    for directory in parent.glob(f"{PARTIAL_PREFIX}*"):
        with suppress(OSError), (directory / LOCK_FILE).open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(directory)
