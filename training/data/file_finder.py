"""Finding the image or audio file that a table row refers to."""

import hashlib
import io
import unicodedata
from collections import defaultdict
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from training.data.splits import find_split_in_name
from zoo.common.errors import InputError
from zoo.storage.files import list_visible_files


def compute_digest(file: Path | bytes) -> str:
    """Hash the content of `file`, so that a replaced file gets a new digest and a copy gets the same one."""
    with io.BytesIO(file) if isinstance(file, bytes) else file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()[:32]


class FileFinder:
    """Finds a media file by its path, or else by a case-insensitive match of its last path components."""

    def __init__(self, root: Path, is_media_file: Callable[[Path], bool]) -> None:
        # COCO and Flickr8k store their captions in a sibling of the image directory.
        is_annotation_directory = root.resolve().name.lower().endswith(("annotations", "captions", "_text"))
        self.root = root.resolve().parent if is_annotation_directory else root
        self.is_media_file = is_media_file

    def find_file(self, reference: str, directory: Path, split: str | None, location: str) -> Path | None:
        """Resolve `reference`, a path in a table in `directory`. `split` and `location` are those of its row."""
        name = reference.replace("\\", "/")
        if not name or len(name) > 1000 or "\0" in name:
            return None
        if (directory / name).is_file():
            return directory / name
        *expected_parents, file_name = casefold_name(name).split("/")
        candidates = self._paths_by_name.get(file_name)
        if not candidates:
            return None

        def score_path(path: Path) -> tuple[int, bool]:
            parents = casefold_name(path.parent.as_posix()).split("/")
            pairs = zip(reversed(parents), reversed(expected_parents), strict=False)
            match_count = sum(actual == expected for actual, expected in pairs)
            return match_count, find_split_in_name(path.parent.name) == split

        best_score = max(map(score_path, candidates))
        if not best_score[0] and expected_parents and expected_parents[-1] in self._directory_names:
            return None  # The referenced directory exists without the file, so a match elsewhere is a different file.
        candidates = [path for path in candidates if score_path(path) == best_score]
        if len(candidates) > 1 and len(set(map(compute_digest, candidates))) > 1:
            raise InputError(
                f"{location}: '{reference}' is ambiguous: {candidates[0]} or {candidates[1]}. Use the full path."
            )
        return candidates[0]

    @cached_property
    def _directory_names(self) -> set[str]:
        return {casefold_name(path.parent.name) for paths in self._paths_by_name.values() for path in paths}

    @cached_property
    def _paths_by_name(self) -> dict[str, list[Path]]:
        index = defaultdict(list)
        for path in sorted(filter(self.is_media_file, list_visible_files(self.root))):
            index[casefold_name(path.name)].append(path)
            index[casefold_name(path.stem)].append(path)
        return index


def casefold_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
