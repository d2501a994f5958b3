"""Translating from Python."""

import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np

from zoo.common.batching import bucket_by_length, map_with_errors, raise_first_error
from zoo.common.errors import InputError
from zoo.generation.logits_processors import FORBIDDEN_SCORE
from zoo.inference.onnx_sessions import WORKER_COUNT, map_concurrently
from zoo.inference.predictor import ATTENTION_LIMIT_MESSAGE, Predictor, Row
from zoo.inference.result import Result, get_decoder_input_tokens, mark_subwords
from zoo.tasks.translate import TranslateRecipe
from zoo.tasks.translate.pipeline import TranslatePipeline

if TYPE_CHECKING:
    from zoo.plots.figure import AttentionFigure
    from zoo.plots.page import AttentionView

# XLA halves the latency of a single row, and gains little in a batch. It is used once the total time
# spent on single rows exceeds this, which amortizes the compilation.
SECONDS_TO_COMPILE = 30
WARNINGS = {  # by the signature output that triggers each
    "truncated": "The translation was truncated at the model's length limit.",
    "untranslated": "The model returned a sentence unchanged, so it may be untranslated.",
}


@dataclass(frozen=True)
class Translation(Result):
    text: str
    tokens: list[str]
    score: float  # log-probability over the length penalty
    source_tokens: list[str]  # the last is the end marker
    attention: np.ndarray = field(repr=False)  # [tokens, source tokens]
    heads: dict[str, np.ndarray] = field(repr=False)  # a Transformer's, by kind: [layers, heads, queries, keys]
    warnings: list[str] = field(default_factory=list)
    source: str = field(default="", repr=False)  # the model's input, including any prefix

    def plot(self) -> AttentionFigure:
        """The alignment matrix."""
        from zoo.plots.alignment import plot_alignment

        return plot_alignment(*self._axes["cross_attention"][::-1], self.attention)

    def plot_heads(self, kind: str) -> AttentionFigure:
        """One kind of `heads`, with a matrix for each layer and head."""
        from zoo.plots.heads import plot_heads

        return plot_heads(kind, *self._axes[kind], self.heads[kind])

    def make_view(self) -> AttentionView:
        from zoo.plots.page import AttentionMap, AttentionView

        heads = {kind: AttentionMap(*self._axes[kind], weights) for kind, weights in self.heads.items()}
        return AttentionView(
            self.text, {"attention": AttentionMap(*self._axes["cross_attention"], self.attention[None, None]), **heads}
        )

    @property
    def _axes(self) -> dict[str, tuple[list[str], list[str]]]:
        """The queries and the keys of each kind of multi-head attention."""
        source = mark_subwords(self.source_tokens, self.source)
        target = mark_subwords(self.tokens, self.text)
        return {
            "encoder_attention": (source, source),
            "decoder_attention": (target, get_decoder_input_tokens(target, self.heads.get("decoder_attention"))),
            "cross_attention": (target, source),
        }


def collect_warnings(row: Row, messages: Mapping[str, str] = WARNINGS) -> list[str]:
    unknown = " ".join(list(dict.fromkeys(row.get("unknown", "")))[:20])
    warnings = [f"These characters are not in the model's vocabulary, and were skipped: {unknown}"] if unknown else []
    return warnings + [message for flag, message in messages.items() if row.get(flag)]


class Translator(Predictor):
    """Results are in input order. Except in `__call__`, a text that is too long has its error as its result."""

    pipeline_class = TranslatePipeline
    length_unit = "tokens"
    splits_batches = False  # `_map_batches` does, for every runtime.
    recipe: TranslateRecipe
    seconds_on_single_rows = 0.0

    def __call__(self, texts: str | Iterable[str]) -> list[Translation]:
        return raise_first_error(self.predict_with_errors([texts] if isinstance(texts, str) else list(texts)))

    def predict_with_errors(self, texts: list[str]) -> list[Translation | InputError]:
        def translate_batch(batch: list[str]) -> Iterable[Translation]:
            return map(self._make_translation, batch, self.run_signature("attend", text=batch), strict=True)

        results = self._map_batches(translate_batch, texts)
        for index, result in enumerate(results):
            if isinstance(result, InputError) and str(result) == ATTENTION_LIMIT_MESSAGE:
                results[index] = self._translate_without_attention(texts[index])
        return results

    def best(self, texts: list[str]) -> list[Row | InputError]:
        """Each text's `translation`, `score` and `warnings`. This is faster, since it computes no attention."""

        def translate_batch(batch: list[str]) -> list[Row]:
            start_time = time.monotonic()
            is_compilable = len(batch) == 1 and bool(self.pipeline or self.reload)
            use_xla = is_compilable and self.seconds_on_single_rows > SECONDS_TO_COMPILE and self.find_pipeline()
            signatures = self.live_pipeline.compiled_signatures if use_xla else self.signatures
            rows = self.run_signature(signatures["serving_default"], text=batch)
            if is_compilable:
                self.seconds_on_single_rows += time.monotonic() - start_time
            return [
                {"translation": row["translation"], "score": row["score"], "warnings": collect_warnings(row)}
                for row in rows
            ]

        return self._map_batches(translate_batch, texts)

    def translate_n_best(self, texts: list[str], count: int) -> list[list[Row] | InputError]:
        """Up to `count` translations of each text, from one search, best first. Only the first has `warnings`."""
        pipeline = self.live_pipeline
        beam_size = pipeline.recipe.search.beam
        if count > beam_size:
            raise InputError(
                f"--n-best {count} needs a beam of at least {count}, but beam={beam_size}. Add --beam {count}."
            )

        def list_hypotheses(row: Row) -> list[Row]:
            pairs = zip(row["translation"][:count], row["score"].tolist(), strict=False)
            hypotheses = [{"translation": text, "score": score} for text, score in pairs if score > FORBIDDEN_SCORE / 2]
            return [hypotheses[0] | {"warnings": collect_warnings(row)}, *hypotheses[1:]]

        return self._map_batches(
            lambda batch: map(list_hypotheses, self.run_signature(pipeline.translate_n_best, text=batch)), texts
        )

    def _make_translation(self, text: str, row: Row) -> Translation:
        length = row["length"]
        source_length = row["source_length"]
        shapes = {
            "encoder_attention": (source_length, source_length),
            "decoder_attention": (length, length),
            "cross_attention": (length, source_length),
        }
        return Translation(
            text=row["translation"],
            tokens=row["tokens"][:length],
            score=row["score"],
            source_tokens=row["source_tokens"][:source_length],
            attention=row["attention"][:length, :source_length].copy(),
            heads={
                kind: row[kind][..., :query_count, :key_count].copy()
                for kind, (query_count, key_count) in shapes.items()
                if kind in row
            },
            warnings=collect_warnings(row),
            source=" ".join(self.recipe.add_prefix(text).split()),
        )

    def _translate_without_attention(self, text: str) -> Translation | InputError:
        [row] = self.best([text])
        if isinstance(row, InputError):
            return row
        warnings = [*row["warnings"], ATTENTION_LIMIT_MESSAGE]
        return Translation(row["translation"], [], row["score"], [], np.zeros((0, 0)), {}, warnings)

    def _map_batches[R](self, function: Callable[[list[str]], Iterable[R]], texts: list[str]) -> list[R | InputError]:
        def run_batch(indices: list[int]) -> Iterable[tuple[int, R | InputError]]:
            return zip(indices, map_with_errors(function, [texts[index] for index in indices]), strict=True)

        # A search's small ops leave a second core idle, so even a small request is divided, by character count.
        cumulative_lengths = np.cumsum([0, *sorted(map(len, texts))])
        rows_per_thread = np.searchsorted(cumulative_lengths, cumulative_lengths[-1] / WORKER_COUNT)
        batch_size = int(np.clip(rows_per_thread, 4, 64))
        batches = list(bucket_by_length(texts, batch_size))[::-1]  # Longest first, so that the threads finish together.
        results = dict(chain.from_iterable(map_concurrently(run_batch, batches)))
        return [results[index] for index in range(len(texts))]
