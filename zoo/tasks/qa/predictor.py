"""Answering questions about a text from Python."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from zoo.common.batching import (
    is_text_pair,
    map_buckets_with_errors,
    raise_first_error,
)
from zoo.common.errors import InputError
from zoo.inference.predictor import Predictor, Row
from zoo.inference.result import Result
from zoo.preprocessing.assertions import REQUEST_LIMIT_MESSAGE
from zoo.preprocessing.limits import MAX_REQUEST_BYTES
from zoo.tasks.qa import QaRecipe
from zoo.tasks.qa.pipeline import QUESTION_LIMIT_MESSAGE, QaPipeline

if TYPE_CHECKING:
    from zoo.plots.figure import AttentionFigure
    from zoo.plots.page import AttentionMap, AttentionView

MAX_BATCH_SIZE = 128
MAX_BATCH_CHARACTERS = 200_000
MAX_TITLE_LENGTH = 36  # in characters, which fit the width of a figure
NO_ANSWER_TITLE = "No answer"
Pair = tuple[str, str]  # a question and its context


@dataclass(frozen=True)
class Answer(Result):
    answer: str  # `context[start:end]`, which is empty if the context has no answer
    score: float  # the probability of this result within its window
    start: int
    end: int
    question: str = field(repr=False)
    tokens: list[str] = field(default_factory=list, repr=False)  # the question's words, and then the window's
    question_length: int = field(default=0, repr=False)  # in `tokens`
    relevance: np.ndarray = field(default_factory=lambda: np.zeros(0), repr=False)  # [tokens]
    # [layers, heads, 2, tokens], with the answer's first and last subwords as the queries
    attention: np.ndarray = field(default_factory=lambda: np.zeros((1, 1, 2, 0)), repr=False)

    def get_heads(self) -> dict[str, AttentionMap]:
        from zoo.plots.page import AttentionMap

        return {"self_attention": AttentionMap(["answer start", "answer end"], self.tokens, self.attention)}

    def plot(self) -> AttentionFigure:
        """The question and the answer's window, shaded by relevance."""
        from zoo.plots.shaded_text import plot_shaded_text

        title = " ".join(self.answer.split()) or NO_ANSWER_TITLE
        if len(title) > MAX_TITLE_LENGTH:
            title = f"{title[:MAX_TITLE_LENGTH]}..."
        return plot_shaded_text(f"{title} ({self.score:.0%})", self.tokens, self.relevance, self.question_length)

    def make_view(self) -> AttentionView:
        from zoo.plots.page import AttentionMap, AttentionView

        maps = {
            "relevance": AttentionMap(["relevance"], self.tokens, self.relevance[None, None, None])
        } | self.get_heads()
        note = f"Characters {self.start:,} to {self.end:,} of the context." if self.answer else ""
        title = self.answer or NO_ANSWER_TITLE
        return AttentionView(title, maps, name=self.question, scores={"score": self.score}, note=note)


class Answerer(Predictor):
    pipeline_class = QaPipeline
    length_unit = "characters"
    recipe: QaRecipe

    def __call__(self, pairs: Pair | Iterable[Pair], attention: bool = True) -> list[Answer]:
        """Answers each (question, context) tuple. `attention=False` is faster, and omits the relevance."""
        is_single = (
            isinstance(pairs, str)
            or not isinstance(pairs, Iterable)
            or (isinstance(pairs, tuple) and is_text_pair(pairs))
        )
        batch: list[Any] = [pairs] if is_single else list(pairs)
        return raise_first_error(self.predict_with_errors(batch, attention))

    def predict_row(self, inputs: Mapping[str, Any]) -> list[Answer]:
        return self([(inputs["question"], inputs["context"])])

    def predict_with_errors(self, pairs: list[Pair], attention: bool = True) -> list[Answer | InputError]:
        """Like `__call__`, but returns the error of an invalid pair as its result."""
        signature = "attend" if attention else "serving_default"

        def answer_batch(batch: list[Pair]) -> Iterator[Answer]:
            if not all(map(is_text_pair, batch)):
                raise InputError("Each input must be a tuple of two strings: (question, context).")
            questions, contexts = map(list, zip(*batch, strict=True))
            rows = self.run_signature(signature, question=questions, context=contexts)
            return map(_make_answer, batch, rows, strict=True)

        contexts = [pair[1] if is_text_pair(pair) else "" for pair in pairs]
        return map_buckets_with_errors(
            answer_batch, pairs, contexts, max_batch_size=MAX_BATCH_SIZE, max_characters=MAX_BATCH_CHARACTERS
        )

    def get_error_messages(self) -> dict[str, str]:
        return super().get_error_messages() | {
            QUESTION_LIMIT_MESSAGE: QUESTION_LIMIT_MESSAGE,
            REQUEST_LIMIT_MESSAGE: f"The text is longer than the limit of {MAX_REQUEST_BYTES:,} bytes. Split it.",
        }


def _make_answer(pair: Pair, row: Row) -> Answer:
    question, context = pair
    # The graph's copy of the answer would differ if the context has lone surrogates.
    fields = (context[row["start"] : row["end"]], row["score"], row["start"], row["end"], question)
    if "tokens" not in row:
        return Answer(*fields)
    length = row["length"]
    relevance = row["relevance"][:length].copy()
    attention = row["attention"][..., :length].copy()
    return Answer(*fields, row["tokens"][:length], row["question_length"], relevance, attention)
