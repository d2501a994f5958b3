"""Answering questions about images from Python."""

import reprlib
import textwrap
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from zoo.common.batching import map_with_errors, raise_first_error
from zoo.common.errors import InputError
from zoo.inference.image_preprocessor import report_decode_errors
from zoo.inference.predictor import Predictor, Row
from zoo.inference.result import Result
from zoo.inference.word_merging import merge_subwords
from zoo.preprocessing.image_files import ImageSource, read_image
from zoo.tasks.vqa.pipeline import EMPTY_QUESTION_MESSAGE, VqaPipeline

if TYPE_CHECKING:
    from zoo.plots.figure import AttentionFigure
    from zoo.plots.page import AttentionView

MAX_REQUEST_IMAGES = 8
MAX_REQUEST_ROWS = 1000
MAX_REQUEST_IMAGE_BYTES = 1 << 29  # Each row of a request has a copy of its image.
TRUNCATION_WARNING = "The answer was truncated at the model's length limit."
Pair = tuple[ImageSource, str]


@dataclass(frozen=True)
class VisualAnswer(Result):
    answer: str
    score: float  # the probability of the answer
    question: str
    warnings: list[str]
    tokens: list[str]  # empty if the attention was not requested
    attention: np.ndarray = field(repr=False)  # [tokens, H, W] over the whole image, after EXIF rotation
    image: ImageSource = field(repr=False)

    def plot(self) -> AttentionFigure:
        """The question, the image, and a panel for each word of the answer."""
        from zoo.plots.fonts import get_label_style
        from zoo.plots.image import plot_image_attention

        figure = plot_image_attention(read_image(self.image), *self._pool_words())
        title = textwrap.fill(self.question, round(10 * figure.get_figwidth()), max_lines=3)
        figure.set_figheight(figure.get_figheight() + 0.25 * len(title.splitlines()))
        figure.suptitle(title, fontsize=12, **get_label_style([title]))
        return figure

    def make_view(self) -> AttentionView:
        from zoo.plots.page import AttentionMap, AttentionView

        words, weights = self._pool_words()
        maps = {"attention": AttentionMap(words, None, weights[None, None])} if words else {}
        image = read_image(self.image)
        return AttentionView(self.answer or "No answer", maps, image, self.question, scores={"score": self.score})

    def _pool_words(self) -> tuple[list[str], np.ndarray]:
        if not (self.answer and self.tokens):
            return [], self.attention[:0]
        words, pooling = merge_subwords(self.answer, self.tokens)
        return words, np.tensordot(pooling, self.attention, 1)


class RequestRow(NamedTuple):
    pair_index: int
    image: ImageSource
    image_bytes: bytes
    question: str


class VisualAnswerer(Predictor):
    pipeline_class = VqaPipeline
    splits_batches = False  # Both halves would encode an image that their rows share.
    length_unit = "tokens"

    def __call__(self, pairs: Pair | Iterable[Pair], attention: bool = True) -> list[VisualAnswer]:
        """Answers (image, question) pairs. Raises `InputError` for the first invalid one.

        An image is a path, encoded bytes, a PIL image or an array. It is encoded once for all its questions.
        """
        is_single = isinstance(pairs, tuple) and len(pairs) == 2 and isinstance(pairs[1], str)
        inputs: Any = [pairs] if is_single else pairs
        return raise_first_error(self.predict_with_errors(list(inputs), attention))

    def predict_row(self, inputs: Mapping[str, Any]) -> Sequence[Result]:
        return self([(inputs["image_bytes"], inputs["question"])])

    def predict_with_errors(self, pairs: Sequence[Pair], attention: bool = True) -> list[VisualAnswer | InputError]:
        return list(self.stream_results(pairs, attention))

    def stream_results(self, pairs: Sequence[Pair], attention: bool = True) -> Iterator[VisualAnswer | InputError]:
        """Yields each pair's answer or error, in order."""
        results: dict[int, VisualAnswer | InputError] = {}
        requests = _iterate_requests(pairs, results)
        for index in range(len(pairs)):
            while index not in results and (rows := next(requests, None)):
                answers = map_with_errors(partial(self._answer_rows, attention=attention), rows)
                results |= {row.pair_index: answer for row, answer in zip(rows, answers, strict=True)}
            yield results.pop(index)

    def get_error_messages(self) -> dict[str, str]:
        limit = self.recipe.model["max_source_length"]
        return super().get_error_messages() | {
            "max_source_length": f"The question is longer than the model's limit of {limit:,} tokens. Shorten it.",
            EMPTY_QUESTION_MESSAGE: EMPTY_QUESTION_MESSAGE,
        }

    def _answer_rows(self, rows: list[RequestRow], attention: bool) -> list[VisualAnswer]:
        with report_decode_errors(rows[0].image):
            outputs = self.run_signature(
                "attend" if attention else "serving_default",
                image_bytes=[row.image_bytes for row in rows],
                question=[row.question for row in rows],
            )
        return list(map(_make_answer, outputs, rows, strict=True))


def _iterate_requests(pairs: Sequence[Pair], errors: dict[int, Any]) -> Iterator[list[RequestRow]]:
    """Batches of rows in which each image's questions are adjacent. Invalid pairs are added to `errors` by index."""
    rows: list[RequestRow] = []
    image_count = 0
    byte_count = 0
    for indices in _group_by_image(pairs, errors):
        image = pairs[indices[0]][0]
        try:
            image_bytes = read_image(image)
        except InputError as error:
            errors |= dict.fromkeys(indices, error)
            continue
        image_count += 1
        for index in indices:
            is_full = len(rows) == MAX_REQUEST_ROWS or byte_count + len(image_bytes) > MAX_REQUEST_IMAGE_BYTES
            if rows and (is_full or image_count > MAX_REQUEST_IMAGES):
                yield rows
                rows = []
                image_count = 1
                byte_count = 0
            rows.append(RequestRow(index, image, image_bytes, pairs[index][1]))
            byte_count += len(image_bytes)
    if rows:
        yield rows


def _group_by_image(pairs: Sequence[Any], errors: dict[int, Any]) -> Iterable[list[int]]:
    groups: dict[Hashable, list[int]] = defaultdict(list)
    for index, pair in enumerate(pairs):
        if not (isinstance(pair, tuple | list) and len(pair) == 2 and isinstance(pair[1], str)):
            errors[index] = InputError(f"Expected an (image, question) pair, not {reprlib.repr(pair)}.")
        elif not pair[1].strip():
            errors[index] = InputError(EMPTY_QUESTION_MESSAGE)
        else:
            groups[pair[0] if isinstance(pair[0], str | Path | bytes) else id(pair[0])].append(index)
    return groups.values()


def _make_answer(output: Row, row: RequestRow) -> VisualAnswer:
    length = output.get("length", 0)
    return VisualAnswer(
        output["answer"],
        output["score"],
        row.question,
        [TRUNCATION_WARNING] if output["truncated"] else [],
        output.get("tokens", [])[:length],
        output.get("attention", np.zeros((0, 1, 1), "float32"))[:length],
        row.image,
    )
