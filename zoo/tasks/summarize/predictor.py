"""Summarizing from Python."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from zoo.common.batching import (
    map_buckets_with_errors,
    raise_first_error,
)
from zoo.common.errors import InputError
from zoo.inference.predictor import Predictor, Row
from zoo.inference.result import Result
from zoo.tasks.summarize import SummarizeRecipe
from zoo.tasks.summarize.pipeline import SIZE_MESSAGE, SummarizePipeline
from zoo.tasks.translate.predictor import collect_warnings

if TYPE_CHECKING:
    from zoo.plots.figure import AttentionFigure
    from zoo.plots.page import AttentionView

MAX_BATCH_CHARACTERS = 100_000
WARNINGS = {  # by the signature output that triggers each
    "truncated": "The summary was truncated at the limit on its length. Increase max_length.",
    "unchanged": "The document has fewer tokens than the summary's min_length, so it is returned unchanged.",
}


@dataclass(frozen=True)
class Summary(Result):
    text: str  # one line for each window of the document
    sentences: list[str]
    score: float  # the mean over the windows, of the log-probability over the length penalty
    windows: int
    source_sentences: list[str] = field(repr=False)
    attention: np.ndarray = field(repr=False)  # [sentences, source sentences]
    warnings: list[str] = field(default_factory=list)

    @property
    def is_blank(self) -> bool:
        return not self.text

    def get_fields(self) -> Row:
        """The same fields as `Summarizer.best` returns."""
        return {"summary": self.text, "score": self.score, "windows": self.windows, "warnings": self.warnings}

    def plot(self) -> AttentionFigure:
        """Each sentence of the summary, with the source sentences that have most of its attention."""
        from zoo.plots.sentence_sources import plot_sentence_sources

        return plot_sentence_sources(self.sentences, self.source_sentences, self.attention)

    def make_view(self) -> AttentionView:
        from zoo.plots.page import AttentionMap, AttentionView

        attention = AttentionMap(self.sentences, self.source_sentences, self.attention[None, None])
        return AttentionView(self.text, {"attention": attention})


class Summarizer(Predictor):
    """Results are in input order. Except in `__call__`, a document that is too large has its error as its result."""

    pipeline_class = SummarizePipeline
    recipe: SummarizeRecipe

    def __call__(self, texts: str | Iterable[str]) -> list[Summary]:
        return raise_first_error(self.predict_with_errors([texts] if isinstance(texts, str) else list(texts)))

    def predict_with_errors(self, texts: list[str]) -> list[Summary | InputError]:
        return self._map_rows("attend", _make_summary, texts)

    def best(self, texts: list[str]) -> list[Row | InputError]:
        """Each document's `summary`, `score`, `windows` and `warnings`. This is faster: it computes no attention."""

        def select_fields(row: Row) -> Row:
            fields = {name: row[name] for name in ("summary", "score", "windows")}
            return fields | {"warnings": collect_warnings(row, WARNINGS)}

        return self._map_rows("serving_default", select_fields, texts)

    def get_error_messages(self) -> dict[str, str]:
        return {SIZE_MESSAGE: SIZE_MESSAGE} | super().get_error_messages()

    def _map_rows[R](self, signature: str, convert_row: Callable[[Row], R], texts: list[str]) -> list[R | InputError]:
        def run_batch(batch: list[str]) -> Iterable[R]:
            return map(convert_row, self.run_signature(signature, text=batch))

        return map_buckets_with_errors(run_batch, texts, texts, max_characters=MAX_BATCH_CHARACTERS)


def _make_summary(row: Row) -> Summary:
    length = row["length"]
    source_length = row["source_length"]
    return Summary(
        text=row["summary"],
        sentences=row["sentences"][:length],
        score=row["score"],
        windows=row["windows"],
        source_sentences=row["source_sentences"][:source_length],
        attention=row["attention"][:length, :source_length].copy(),
        warnings=collect_warnings(row, WARNINGS),
    )
