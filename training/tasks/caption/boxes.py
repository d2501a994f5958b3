"""Bounding boxes of the objects that a caption mentions."""

import difflib
import io
import json
import re
import tarfile
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
from PIL import ExifTags, Image

from zoo.common.errors import InputError
from zoo.inference.word_merging import WORD

Box = tuple[float, ...]  # left, top, right and bottom, as fractions of the upright image's width and height
ENTITY = re.compile(r"\[/EN#(\d+)\S* ([^\]]*)\]")
ENTITY_FILE = re.compile(r"(?:^|/)(Sentences|Annotations)/([^./][^/]*)\.(?:txt|xml)$")
ARCHIVES = ("annotations.zip", "annotations.tar.gz")


class Phrase(NamedTuple):
    """The character offsets in the caption of a phrase's head (its last word), and the phrase's boxes."""

    start: int
    stop: int
    boxes: tuple[Box, ...]

    def compute_coverage(self, grid_size: int) -> np.ndarray:
        """[grid_size * grid_size]: the fraction of each grid cell that is inside the boxes."""
        # The box edges partition the image into rectangles, each entirely inside or outside the union of the boxes.
        boxes = np.array(self.boxes)
        grid_lines = np.linspace(0, 1, grid_size + 1)
        overlaps = []  # per axis: [grid cell, interval]
        is_inside = []  # per axis: [box, interval]
        for low, high in (boxes[:, 1::2].T, boxes[:, ::2].T):
            edges = np.unique([low, high])
            overlap = np.minimum(grid_lines[1:, None], edges[1:]) - np.maximum(grid_lines[:-1, None], edges[:-1])
            overlaps.append(overlap.clip(0))
            is_inside.append((low[:, None] <= edges[:-1]) & (edges[1:] <= high[:, None]))
        return (overlaps[0] @ (is_inside[0].T @ is_inside[1]) @ overlaps[1].T).ravel() * grid_size**2


def find_phrases(caption: str, phrase_boxes: Iterable[tuple[str, list[Box]]]) -> list[Phrase]:
    """Locate phrases in `caption`, case-insensitively. Repeated phrases are assigned to successive matches."""
    matches = list(WORD.finditer(caption))
    caption_words = [match[0].casefold() for match in matches]
    phrases: list[Phrase] = []
    for text, boxes in phrase_boxes:
        if not (words := WORD.findall(text.casefold())):
            continue
        used_spans = {phrase[:2] for phrase in phrases}
        for end in range(len(words), len(matches) + 1):
            span = matches[end - 1].span()
            if caption_words[end - len(words) : end] == words and span not in used_spans:
                phrases.append(Phrase(span[0], span[1], tuple(boxes)))
                break
    return sorted(phrase for phrase in phrases if phrase.boxes)


def parse_boxes(cell: Any, image: Path | bytes) -> list[tuple[str, list[Box]]]:
    """Parse `{"a dog": [left, top, right, bottom], ...}`, in pixels or from 0 to 1. A phrase may have several boxes."""
    try:
        table = json.loads(cell) if isinstance(cell, str) else cell
        arrays = {phrase: np.array(boxes, float).reshape(-1, 4) for phrase, boxes in table.items() if boxes}
        if any(array.max() > 1 for array in arrays.values()):
            with Image.open(io.BytesIO(image) if isinstance(image, bytes) else image) as opened_image:
                is_rotated = opened_image.getexif().get(ExifTags.Base.Orientation, 1) > 4
                size = opened_image.size[::-1] if is_rotated else opened_image.size
            arrays = {phrase: array / np.tile(size, 2) for phrase, array in arrays.items()}
    except ValueError, TypeError, AttributeError, OSError:
        raise InputError('expected the format {"a dog": [left, top, right, bottom]}') from None
    for phrase, boxes in arrays.items():
        if not ((boxes[:, :2] < boxes[:, 2:]).all() and (abs(boxes - 0.5) < 0.52).all()):
            raise InputError(f"a box of '{phrase}' must be [left, top, right, bottom] within the image")
    return [(phrase, list(map(tuple, boxes.clip(0, 1).tolist()))) for phrase, boxes in arrays.items()]


class Entities:
    """Flickr30k Entities (Plummer et al. 2015): `Sentences/ID.txt` and `Annotations/ID.xml`, or an archive of them."""

    def __init__(self, path: Path) -> None:
        files = ((ENTITY_FILE.search(name), content) for name, content in _iterate_files(path))
        self.path = path
        self.files = {(match[1], match[2]): content for match, content in files if match}

    @staticmethod
    def find_annotations(data: Path) -> Path | None:
        if data.is_file():
            return data if data.name in ARCHIVES else None
        directories = (directory for directory in (data, data / "annotations") if (directory / "Sentences").is_dir())
        return next(directories, None) or next((data / name for name in ARCHIVES if (data / name).is_file()), None)

    def get_sentences(self, image_id: str) -> dict[str, str]:
        """Map each caption of an image to its annotated form."""
        lines = self.files.get(("Sentences", image_id), b"").decode(errors="replace").splitlines()
        return {ENTITY.sub(r"\2", line): line for line in lines if line.strip()}

    def match_phrases(self, name: str, captions: list[str]) -> dict[str, list[Phrase]]:
        """Map captions to phrases. Flickr8k has longer image names, and its captions differ in order and wording."""
        image_id = name if ("Sentences", name) in self.files else name.partition("_")[0]
        if not (sentences := self.get_sentences(image_id)) or ("Annotations", image_id) not in self.files:
            return {}
        boxes = self._read_boxes(image_id)
        phrases_by_caption = {}
        annotated_sentences = {re.sub(r"\W", "", text.lower()): line for text, line in sentences.items()}
        for caption in captions:
            key = re.sub(r"\W", "", caption.lower())
            for match in (
                [key] if key in annotated_sentences else difflib.get_close_matches(key, annotated_sentences, 1, 0.8)
            ):
                phrase_boxes = (
                    (text, boxes[entity_id]) for entity_id, text in ENTITY.findall(annotated_sentences[match])
                )
                phrases_by_caption[caption] = find_phrases(caption, phrase_boxes)
        return phrases_by_caption

    def _read_boxes(self, image_id: str) -> dict[str, list[Box]]:
        boxes = defaultdict(list)
        try:
            root = ElementTree.fromstring(self.files["Annotations", image_id])
            size = [float(root.findtext(f"size/{side}", "")) for side in ("width", "height")] * 2
            for element in root.iterfind("object[bndbox]"):
                edges = (float(element.findtext(f"bndbox/{edge}", "")) for edge in ("xmin", "ymin", "xmax", "ymax"))
                box = tuple(min(max(edge / side, 0), 1) for edge, side in zip(edges, size, strict=True))
                for name in element.iterfind("name"):
                    boxes[str(name.text)].append(box)
        except (ElementTree.ParseError, ValueError, ZeroDivisionError) as error:
            raise InputError(f"{self.path}: Annotations/{image_id}.xml is malformed ({error}).") from None
        return boxes


def _iterate_files(path: Path) -> Iterator[tuple[str, bytes]]:
    try:
        if path.is_dir():
            files = (file for kind in ("Sentences", "Annotations") for file in (path / kind).glob("*.*"))
            yield from ((file.as_posix(), file.read_bytes()) for file in files)
        elif path.suffix == ".zip":
            with zipfile.ZipFile(path) as archive:
                yield from ((name, archive.read(name)) for name in archive.namelist() if ENTITY_FILE.search(name))
        else:
            with tarfile.open(path) as tar:
                yield from ((member.name, file.read()) for member in tar if (file := tar.extractfile(member)))
    except zipfile.BadZipFile, tarfile.TarError, EOFError:
        raise InputError(f"{path} is truncated or corrupt. Download it again.") from None
