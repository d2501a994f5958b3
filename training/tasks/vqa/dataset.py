"""Questions and answers joined with their image files."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import NamedTuple

from training.data.dataset import Dataset, DataSource
from training.data.file_finder import compute_digest
from training.data.formats import JSON, TABLES, list_data_files
from training.data.media import MediaDirectory, MediaKind
from training.data.report import Report
from training.data.splits import SPLITS, TRAIN, Fingerprint, assign_file_splits, compute_key, find_split_in_name
from training.data.text_files import clean_text, get_suffix
from training.tasks.common.images import ImageFile, resolve_image
from training.tasks.common.reading import drop_json_duplicates, get_split_priority
from training.tasks.vqa.files import QuestionRow, read_question_table, read_vqa_document, read_vqa_rows
from zoo.common.errors import InputError
from zoo.preprocessing.image_files import find_images, is_image
from zoo.tasks.vqa import VqaRecipe

IMAGE_KIND = MediaKind("image", "question", is_image, ())
RowWithImage = tuple[QuestionRow, Path | bytes]


class Question(NamedTuple):
    text: str
    answers: list[str]  # The first is the training target, and all are references.
    location: str


@dataclass
class ImageWithQuestions(ImageFile):
    questions: list[Question] = field(default_factory=list)


class VqaDataset(Dataset):
    """Images with their questions, in an order that depends only on their content. An image is in one split."""

    unit = "questions"

    def __init__(self, recipe: VqaRecipe, sources: list[DataSource]) -> None:
        super().__init__(sources)
        images = self._group_by_image(
            (origin, next(source.apply_split([row])), image)
            for origin, source in enumerate(sources)
            for row, image in (
                _read_files(source.path, recipe, self.report) if source.path else _read_in_memory_examples(source)
            )
        )
        self.images = [images[digest] for digest in sorted(images)]
        self._assign_splits()
        first_rows = ((image.name, image.questions[0]) for image in images.values() if image.split == TRAIN)
        self._first_example = next(((f"{name}: {row.text}", row.answers[0]) for name, row in first_rows), None)
        for image in self.images:
            image.questions.sort()

    def get_split(self, *splits: str | None) -> list[ImageWithQuestions]:
        return [image for image in self.images if None in splits or image.split in splits]

    def count_examples(self, split: str | None) -> int:
        return sum(len(image.questions) for image in self.get_split(split))

    def get_first_example(self) -> tuple[str, str] | None:
        return self._first_example

    def _group_by_image(self, rows: Iterable[tuple[int, QuestionRow, Path | bytes]]) -> dict[str, ImageWithQuestions]:
        """Map digests to images, in file order."""
        images: dict[str, ImageWithQuestions] = {}
        get_digest = cache(compute_digest)
        for origin, row, file in rows:
            question = Question(
                clean_text(row.question), list(filter(None, map(clean_text, row.answers))), row.location
            )
            if not (question.text and question.answers):
                self.report.record_skipped_input(row.location, f"it has no {'answer' if question.text else 'question'}")
                continue
            name = row.location if isinstance(file, bytes) else str(file)
            digest = get_digest(file)
            image = images.setdefault(digest, ImageWithQuestions(file, name, digest, row.split, origin))
            image.questions.append(question)
            image.split = max(image.split, row.split, key=get_split_priority)
        return images

    def _assign_splits(self) -> None:
        fingerprints = [Fingerprint() for _ in self.sources]
        for image in self.images:
            for question in image.questions:
                fingerprints[image.origin].add_record(
                    f"{image.digest} {image.split} {question.text} {question.answers}"
                )
        splits = self.fill_splits(
            [compute_key(image.digest) for image in self.images],
            [image.split for image in self.images],
            [image.origin for image in self.images],
            fingerprints,
            lambda index: self.images[index].name,
        )
        for image, split in zip(self.images, splits, strict=True):
            image.split = SPLITS[split]


def _read_files(data: Path, recipe: VqaRecipe, report: Report) -> list[RowWithImage]:
    root = data if data.is_dir() else data.parent
    image_directory = Path(recipe.image_directory).expanduser() if recipe.image_directory else None
    if image_directory and not image_directory.is_dir():
        raise InputError(f"image_directory = {image_directory} is not a directory.")
    media = MediaDirectory(image_directory or data, IMAGE_KIND, report)
    files = [data]
    if data.is_dir():
        files = drop_json_duplicates([path for path in list_data_files(data, report) if get_suffix(path) in TABLES])
    documents = _read_vqa_documents(files, recipe)
    if documents:
        documents |= {} if data.is_dir() else _read_vqa_documents(_list_sibling_files(data), recipe)
        images = media.files or find_images(media.root)
        if not images:
            raise InputError(f"{media.root} contains no images. Pass their directory with --set image_directory=PATH.")
        rows = [(media.root, row) for row in read_vqa_rows(documents, root, images, report)]
        report.skip_remaining_rows(files, "the questions are in VQA's JSON files")
    else:
        if not files:
            report.record_skipped_input(root, "it has no table. Add one with the columns image,question,answer")
        splits = assign_file_splits(files, root, report) if len(files) > 1 else dict.fromkeys(files)
        rows = [
            (image_directory or path.parent, row._replace(split=row.split or split))
            for path, split in splits.items()
            for row in read_question_table(path, recipe, report)
        ]
    # A row without an answer is reported as such, and not for its image: VQA's test questions have neither.
    blank_rows = [(row, b"") for _, row in rows if not any(row.answers)]
    return [*blank_rows, *media.locate_files([(directory, row) for directory, row in rows if any(row.answers)], True)]


def _read_vqa_documents(files: list[Path], recipe: VqaRecipe) -> dict[Path, dict]:
    return {path: document for path in files if (document := read_vqa_document(path, recipe.encoding))}


def _list_sibling_files(path: Path) -> list[Path]:
    """The other JSON files of the same split. VQA keeps questions and their annotations in two files."""
    siblings = (sibling for sibling in sorted(path.parent.glob("[!.]*")) if get_suffix(sibling) in JSON)
    split = find_split_in_name(path.name)
    return [sibling for sibling in siblings if sibling != path and find_split_in_name(sibling.name) == split]


def _read_in_memory_examples(source: DataSource) -> Iterator[RowWithImage]:
    for (image, question, answer), split, location in source.iterate_examples("(image, question, answer)", 3):
        answers = list(answer) if isinstance(answer, list | tuple) else [answer]
        if not all(isinstance(text, str) for text in (question, *answers)):
            raise InputError(f"{location}: the question and its answers must be strings.")
        yield QuestionRow("", question, answers, split, location), resolve_image(image, location)
