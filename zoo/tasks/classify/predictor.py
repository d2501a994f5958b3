"""Classifying from Python."""

from collections.abc import Iterable, Mapping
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
from zoo.storage.run_directory import RunDirectory
from zoo.tasks.classify import ClassifyRecipe
from zoo.tasks.classify.pipeline import ClassifyPipeline
from zoo.tasks.classify.zero_shot import WINDOW_LIMIT_MESSAGE, ZeroShotPipeline

if TYPE_CHECKING:
    from zoo.plots.figure import AttentionFigure
    from zoo.plots.page import AttentionView

MAX_BATCH_SIZE = 256
MAX_BATCH_CHARACTERS = 32_000
CHOSEN_KEY = "chosen_labels"  # the output that only a multi-label model has
Text = str | tuple[str, str]


@dataclass(frozen=True)
class Classification(Result):
    label: str  # for a multi-label model, the chosen labels joined by ";"
    probabilities: dict[str, float]
    tokens: list[str] = field(default_factory=list)  # the words of the text, and then those of the second
    first_length: int = field(default=0, repr=False)
    hops: np.ndarray = field(default_factory=lambda: np.zeros((1, 0)), repr=False)  # [hops, tokens]
    between: np.ndarray | None = field(default=None, repr=False)  # of a pair: [the second's words, the first's]
    labels: list[str] = field(default_factory=list, repr=False)  # those chosen, by descending probability
    relevance: np.ndarray = field(default_factory=lambda: np.zeros(0), repr=False)  # [tokens], with a sum of 1

    @property
    def attention(self) -> np.ndarray:
        """[tokens], as the mean of the hops."""
        return np.asarray(self.hops.mean(axis=0))

    @property
    def is_blank(self) -> bool:
        return not self.tokens

    def plot(self) -> AttentionFigure:
        """The words, shaded by relevance; or for a pair over word vectors, the matrix between its texts."""
        from zoo.plots.alignment import plot_alignment
        from zoo.plots.shaded_text import plot_shaded_text

        title = ", ".join(f"{label} ({self.probabilities[label]:.1%})" for label in self.labels) or self._empty_title
        if self.between is None or self._has_rollout:
            return plot_shaded_text(title, self.tokens, self.relevance, self.first_length)
        figure = plot_alignment(*self._split_pair(), self.between)
        figure.suptitle(title, fontsize=14, parse_math=False)
        return figure

    def make_view(self) -> AttentionView:
        from zoo.plots.page import AttentionMap, AttentionView

        maps = {}
        if self._has_rollout:
            maps["relevance"] = AttentionMap(["relevance"], self.tokens, self.relevance[None, None, None])
        if self.between is not None:
            first, second = self._split_pair()
            maps["between_the_texts"] = AttentionMap(second, first, self.between[None, None])
        hop_count = len(self.hops) if len(self.hops) > 1 else 0  # A single hop equals the mean.
        queries = ["attention", *(f"hop {index + 1}" for index in range(hop_count))]
        weights = np.vstack([self.attention, self.hops[:hop_count]])
        maps["attention"] = AttentionMap(queries, self.tokens, weights[None, None])
        return AttentionView(", ".join(self.labels) or self._empty_title, maps, scores=self.probabilities)

    def _split_pair(self) -> tuple[list[str], list[str]]:
        return self.tokens[: self.first_length], self.tokens[self.first_length :]

    @property
    def _has_rollout(self) -> bool:
        """Without an encoder, the relevance is the attention."""
        return not np.allclose(self.relevance, self.attention)

    @property
    def _empty_title(self) -> str:
        return "No label" if self.probabilities else ""


def make_pipeline(run: RunDirectory, recipe: ClassifyRecipe) -> ClassifyPipeline:
    return ZeroShotPipeline(run, recipe) if recipe.labels else ClassifyPipeline(run, recipe)


class Classifier(Predictor):
    pipeline_class = staticmethod(make_pipeline)
    recipe: ClassifyRecipe

    @property
    def takes_pairs(self) -> bool:
        function: Any = self.signatures["serving_default"]
        specs = function.input_signature if self.pipeline else function.structured_input_signature[1]
        return len(specs) == 2

    @property
    def is_multi_label(self) -> bool:
        function: Any = self.signatures["serving_default"]
        return bool(self.live_pipeline.is_multi_label) if self.pipeline else CHOSEN_KEY in function.structured_outputs

    def __call__(self, texts: Text | Iterable[Text], attention: bool = True) -> list[Classification]:
        """Classifies texts, or (text, second text) tuples if the model takes pairs.

        Args:
            attention: false omits `tokens`, `attention` and `relevance`, and on an encoder its backward pass.
        """
        is_single = (
            isinstance(texts, str)
            or not isinstance(texts, Iterable)
            or (self.takes_pairs and isinstance(texts, tuple) and is_text_pair(texts))
        )
        batch: list[Any] = [texts] if is_single else list(texts)
        return raise_first_error(self.predict_with_errors(batch, attention))

    def predict_row(self, inputs: Mapping[str, Any]) -> list[Classification]:
        return self([(inputs["text"], inputs["second_text"]) if self.takes_pairs else inputs["text"]])

    def get_error_messages(self) -> dict[str, str]:
        return {WINDOW_LIMIT_MESSAGE: f"{WINDOW_LIMIT_MESSAGE} Split the text."} | super().get_error_messages()

    def predict_with_errors(self, texts: list[Text], attention: bool = True) -> list[Classification | InputError]:
        """Like `__call__`, but returns the error of an invalid text as its result."""
        signature = "attend" if attention else "serving_default"

        def classify_batch(batch: list[Text]) -> Iterable[Classification]:
            return map(_make_classification, self.run_signature(signature, **self._make_inputs(batch)))

        return map_buckets_with_errors(
            classify_batch,
            texts,
            list(map(str, texts)),
            max_batch_size=MAX_BATCH_SIZE,
            max_characters=MAX_BATCH_CHARACTERS,
        )

    def _make_inputs(self, texts: list[Text]) -> dict[str, list[str]]:
        if not self.takes_pairs:
            if invalid_types := [type(text).__name__ for text in texts if not isinstance(text, str)]:
                hint = " For a text-pair model, pass --pairs or pairs=True." if self.recipe.pairs == "auto" else ""
                raise InputError(f"Each input must be a string, not {invalid_types[0]}.{hint}")
            return {"text": texts}  # type: ignore[dict-item]
        pairs = [("", "") if isinstance(pair, str) and not pair.strip() else pair for pair in texts]
        if not all(is_text_pair(pair) and bool(pair[0].strip()) == bool(pair[1].strip()) for pair in pairs):
            raise InputError("Each input must be two texts: separated by a tab on a line, or a tuple in Python.")
        return {"text": [pair[0] for pair in pairs], "second_text": [pair[1] for pair in pairs]}


def _make_classification(row: Row) -> Classification:
    has_text = row["probabilities"].any()
    probabilities = dict(zip(row["labels"], row["probabilities"].tolist(), strict=True)) if has_text else {}
    labels = list(filter(None, row.get(CHOSEN_KEY, [row["label"]])))
    if "attention" not in row:
        return Classification(row["label"], probabilities, labels=labels)
    length = row["length"]
    first_length = row["first_length"]
    between = None
    if "between" in row:  # An encoder also attends within each text. Those weights are dropped.
        between = row["between"][first_length:length, :first_length]
        between = between / between.sum(axis=1, keepdims=True).clip(1e-12)
    hops = row["attention"][:, :length].copy()
    relevance = row["relevance"][:length].copy() if "relevance" in row else hops.mean(axis=0)  # Format 2 has none.
    tokens = row["tokens"][:length]
    return Classification(row["label"], probabilities, tokens, first_length, hops, between, labels, relevance)
