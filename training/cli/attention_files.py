"""The files that `--attention` writes."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from zoo.common.errors import InputError
from zoo.storage.files import check_writable, write_atomically

MARKER = "attention-zoo --attention"  # Stored in each output file. A file without it is never overwritten.
MARKER_KEYS = {".html": None, ".png": "Software", ".pdf": "Creator", ".svg": "Creator"}  # metadata key by suffix


def get_attention_paths(file: Path, count: int) -> list[Path]:
    """Return the output paths for `count` results: `file` for a page or a single image, else NAME-1, NAME-2..."""
    if file.suffix.lower() not in MARKER_KEYS:
        raise InputError(f"--attention {file}: the name must end in one of {', '.join(MARKER_KEYS)}.")
    if is_page(file) or count == 1:
        paths = [file]
    else:
        paths = [file.with_stem(f"{file.stem}-{index + 1}") for index in range(count)]
    for path in (file, *paths):  # If `file` exists without the marker, it was probably intended as an input.
        if path.exists() and not _has_marker(path):
            raise InputError(
                f"--attention {file}: {path} exists, and --attention did not write it. Choose another name."
            )
    check_writable(file.parent)
    return paths


def is_page(file: Path) -> bool:
    return file.suffix.lower() == ".html"


def save_attention(file: Path, results: Iterable[Any], count: int) -> None:
    """Save a page or one image per result. A result of None is skipped, but still uses up its file number."""
    paths = get_attention_paths(file, count)
    if is_page(file):
        from zoo.plots.page import render_page  # Imported lazily, because importing matplotlib is slow.

        text = render_page(result.make_view() for result in results if result)
        with write_atomically(file) as temporary_path:
            temporary_path.write_text(text, encoding="utf-8")
        return
    for result, path in zip(results, paths, strict=True):
        if result:
            with write_atomically(path) as temporary_path:
                result.plot().savefig(temporary_path, metadata={MARKER_KEYS[file.suffix.lower()]: MARKER})


def _has_marker(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:  # A PDF stores its metadata near the end, and the other formats near the start.
        content = file.read(-1 if path.suffix.lower() == ".pdf" else 2000)
    return any(f"{prefix}{MARKER}".encode() in content for prefix in ('content="', "Software\0", "Creator (", "title>"))
