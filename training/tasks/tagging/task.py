"""Semantic role labelling and other span tagging."""

import json
from itertools import chain
from typing import Any

import numpy as np
import tensorflow as tf

from training.common.console import report_skipped
from training.core.task import SAMPLE_COUNT, Sample, Scores, Task, report_overlong_examples
from training.data.batches import BatchShape, Examples
from training.data.sequences import CHUNK_SIZE, Sequences
from training.data.splits import TRAIN, VALIDATION, compute_key
from training.data.tokenized_texts import TokenizedTexts
from training.data.word_list import WordList
from training.tasks.tagging.dataset import TaggingDataset
from training.tasks.tagging.metrics import compute_predicate_scores, compute_role_scores
from training.tasks.tagging.states_cache import CachedSentences, use_cached_states
from training.tasks.tagging.tagged import TaggedSentence, format_line, split_document
from training.tasks.tagging.word_rules import infer_word_rules
from zoo.common.batching import iterate_batches
from zoo.common.bio_tags import OUTSIDE, VERB, format_brackets
from zoo.common.errors import InputError
from zoo.common.types import NO_PREDICATE
from zoo.plots.alignment import plot_alignment
from zoo.plots.figure import AttentionFigure
from zoo.plots.page import AttentionMap
from zoo.storage.migrations import FORMAT_VERSION
from zoo.storage.run_directory import WORDS_FILE, RunDirectory, read_record
from zoo.tasks.tagging import TaggingRecipe
from zoo.tasks.tagging.pipeline import TaggingPipeline
from zoo.tasks.tagging.predictor import Frame, TaggingPredictor
from zoo.tokenizers.lookup import make_lookup_table

SAMPLE_WORD_COUNT = 10  # Sentences of about this length give legible plots.


class TaggingTask(Task):
    key_metric = "f1"
    recipe: TaggingRecipe
    dataset: TaggingDataset

    @property
    def max_word_count(self) -> int:
        return int(self.recipe.model["max_source_length"])

    def resolve_recipe(self, initial: RunDirectory | None) -> TaggingRecipe:
        return self.recipe.model_copy(
            update={"whole": infer_word_rules(self.dataset.get_predicates(TRAIN), self.recipe.whole)}
        )

    def write_assets(self, run: RunDirectory, initial: RunDirectory | None) -> None:
        """Labels that `initial` lacks are appended to its labels."""
        record: dict[str, Any] = {"has_predicates": self.dataset.has_predicates, "tags": [OUTSIDE]}
        record |= read_record(initial.path / WORDS_FILE, "has_predicates", "tags") if initial else {}
        training_words = chain.from_iterable(self.dataset.get_predicates(TRAIN))
        record["words"] = WordList(self.recipe).select_words(training_words, initial)
        self._validate_predicates(record["has_predicates"])
        labels = sorted({tag[2:] for row in self._get_training_rows() for tag in row.tags if tag != OUTSIDE})
        tags = dict.fromkeys([*record["tags"], *(f"{prefix}-{label}" for label in labels for prefix in "BI")])
        (run.path / WORDS_FILE).write_text(json.dumps(record | {"format": FORMAT_VERSION, "tags": list(tags)}))

    def initialize_weights(self, pipeline: TaggingPipeline) -> None:
        super().initialize_weights(pipeline)
        WordList(self.recipe).initialize_embeddings(pipeline)

    def make_training_examples(self, predictor: TaggingPredictor) -> Examples:
        overlong = [row.location for row in self.dataset.get_queries(TRAIN) if len(row.words) > self.max_word_count]
        description = f"sentences of more than max_source_length = {self.max_word_count} words"
        hint = "In a file with one word per line, an empty line ends a sentence."
        report_overlong_examples(overlong, self.dataset.count_examples(TRAIN) - len(overlong), description, hint)
        return self._make_examples(
            predictor.live_pipeline, [row for row in self._get_training_rows() if len(row.words) <= self.max_word_count]
        )

    def make_validation_examples(self, predictor: TaggingPredictor) -> Examples | None:
        known_tags = set(predictor.live_pipeline.labels)
        rows = [
            row
            for row in self.dataset.get_queries(VALIDATION)
            if len(row.words) <= self.max_word_count and known_tags >= set(row.tags)
        ]
        return self._make_examples(predictor.live_pipeline, rows) if rows else None

    def _make_examples(self, pipeline: TaggingPipeline, rows: list[TaggedSentence]) -> Examples:
        rows = [
            part for row in rows for part in (split_document(row) if pipeline.preprocessor.uses_subwords else [row])
        ]
        tag_ids = make_lookup_table({tag: index for index, tag in enumerate(pipeline.labels)}, default=-1)
        tags = Sequences.from_texts(
            (" ".join(row.tags) for row in rows), lambda texts: tag_ids.lookup(tf.strings.split(texts))
        )
        inputs = _prepare_inputs(pipeline, [" ".join(row.words) for row in rows])
        predicates = np.array([NO_PREDICATE if row.predicate is None else row.predicate for row in rows], np.int32)

        def load_batch(indices: np.ndarray, shape: BatchShape) -> dict[str, np.ndarray]:
            labels, _ = tags.pad_rows(indices, shape.target_length)
            return inputs.load_batch(indices, shape) | {"predicate": predicates[indices], "tags": labels}

        shapes = np.stack([np.ones_like(tags.lengths), inputs.subword_counts, tags.lengths], axis=1)
        return Examples(shapes, tags.lengths, load_batch)

    def compute_scores(self, predictor: TaggingPredictor, split: str | None) -> Scores:
        self._validate_predicates(predictor.has_predicates)
        if predictor.pipeline and self.recipe.is_backbone_frozen:
            predictor = use_cached_states(
                predictor, [words for words in self.dataset.get_predicates(split) if len(words) <= self.max_word_count]
            )
        rows = sorted(self.dataset.get_queries(split), key=lambda row: len(row.words) > self.max_word_count)
        tags = predictor.predict_tags(
            [(row.words, row.predicate) for row in rows if len(row.words) <= self.max_word_count]
        )
        overlong = [row.location for row in rows[len(tags) :]]
        report_skipped("sentences over the model's length limit, which are scored as untagged", overlong, max_listed=3)
        scores = compute_role_scores(tags + [[]] * len(overlong), [row.tags for row in rows])
        if self.dataset.has_predicates:
            expected_predicates = self.dataset.get_predicates(split)
            predicted_predicates = predictor.find_predicates(
                [words if len(words) <= self.max_word_count else () for words in expected_predicates]
            )
            scores |= compute_predicate_scores(predicted_predicates, expected_predicates.values())
        return scores

    def make_samples(self, predictor: TaggingPredictor) -> list[Sample]:
        first_parts = (next(split_document(row, 3 * SAMPLE_WORD_COUNT)) for row in self.dataset.get_queries(VALIDATION))
        distinct = {row.words: row for row in first_parts if len(row.words) <= self.max_word_count}

        def get_sort_key(row: TaggedSentence) -> tuple[bool, int, int]:
            """Prefer sentences that have spans and about SAMPLE_WORD_COUNT words."""
            return set(row.tags) == {OUTSIDE}, abs(len(row.words) - SAMPLE_WORD_COUNT), compute_key(format_line(row))

        def make_sample(row: TaggedSentence, frame: Frame) -> Sample:
            def plot_attention() -> AttentionFigure:
                """Plot the last layer's mean attention, with the predicted tags and any expected tags that differ."""
                labels = [
                    f"{word}  {tag}" if tag == expected else f"{word}  {tag} (expected: {expected})"
                    for word, tag, expected in zip(row.words, frame.tags, row.tags, strict=True)
                ]
                return plot_alignment(list(row.words), labels, frame.attention[-1].mean(axis=0))

            def get_head_maps() -> dict[str, AttentionMap]:
                return {"self_attention": frame.make_view().maps["attention"]}

            return Sample(
                " ".join(row.words), frame.text, format_brackets(row.words, row.tags), plot_attention, get_head_maps
            )

        rows = sorted(distinct.values(), key=get_sort_key)[:SAMPLE_COUNT]
        return list(
            map(make_sample, rows, predictor.predict_frames([(row.words, row.predicate) for row in rows]), strict=True)
        )

    def _validate_predicates(self, model_has_predicates: bool) -> None:
        if model_has_predicates and not self.dataset.has_predicates:
            raise InputError(f"The model requires predicates, but {self.dataset.name} has none.")
        if self.dataset.has_predicates and not model_has_predicates:
            raise InputError(f"{self.dataset.name} has predicates, but the model does not support them.")

    def _get_training_rows(self) -> list[TaggedSentence]:
        """Each sentence gets an extra row for predicate detection: no predicate input, and all predicates tagged V."""
        rows = self.dataset.get_queries(TRAIN)
        if self.dataset.has_predicates:
            for words, predicates in self.dataset.get_predicates(TRAIN).items():
                tags = tuple(f"B-{VERB}" if index in predicates else OUTSIDE for index in range(len(words)))
                rows.append(TaggedSentence(words, None, tags, ""))
        return rows


def _prepare_inputs(pipeline: TaggingPipeline, sentences: list[str]) -> CachedSentences | TokenizedTexts:
    if pipeline.recipe.is_backbone_frozen:
        return CachedSentences(pipeline, sentences)
    chunks = iterate_batches(sentences, CHUNK_SIZE)
    return TokenizedTexts(pipeline.preprocessor.tokenize(tf.constant(chunk)) for chunk in chunks)
