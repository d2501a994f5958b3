"""Speech to text."""

import math
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from training.common.console import report_skipped, track_progress
from training.core.task import SAMPLE_COUNT, Sample, Scores, Task, report_overlong_examples
from training.data.batches import BatchShape, Examples
from training.data.sequences import PADDING_INDEX, Sequences
from training.data.splits import TRAIN, VALIDATION
from training.data.subwords import write_vocabulary
from training.tasks.transcribe.audio_cache import AudioCache, AudioFeatures
from training.tasks.transcribe.dataset import Recording, SpeechDataset
from training.tasks.transcribe.metrics import compute_error_rates
from zoo.common.batching import iterate_batches
from zoo.common.errors import InputError
from zoo.config.parsing import load_recipe
from zoo.inference.predictor import split_rows
from zoo.preprocessing.audio_files import measure_duration
from zoo.preprocessing.limits import SAMPLE_RATE
from zoo.storage.run_directory import RunDirectory
from zoo.tasks.transcribe import TranscribeRecipe
from zoo.tasks.transcribe.pipeline import FIXED_WINDOW_BATCH_SIZE, TranscribePipeline
from zoo.tasks.transcribe.predictor import Transcriber, Transcript, read_windows


class TranscribeTask(Task):
    key_metric = "-cer"
    recipe: TranscribeRecipe
    dataset: SpeechDataset

    def __init__(self, recipe: TranscribeRecipe, dataset: SpeechDataset) -> None:
        super().__init__(recipe, dataset)
        self._cache: AudioCache | None = None
        self._features_by_split: dict[str, list[AudioFeatures]] = {}

    def resolve_recipe(self, initial: RunDirectory | None) -> TranscribeRecipe:
        """Derive `window` from the data, since attention fails on windows much longer than the training recordings."""
        if self.recipe.window != "auto":
            return self.recipe
        seconds = self.recipe.seconds  # the maximum, which is Whisper's window
        initial_recipe: Any = initial and load_recipe(initial)
        if not self.recipe.model_class.has_fixed_window:
            max_duration = max(measure_duration(row.audio) for row in self.dataset.get_split(TRAIN))
            min_seconds = initial_recipe.seconds if initial_recipe else 2
            seconds = max(min(math.ceil(1.1 * max_duration), seconds), min_seconds)
        elif initial_recipe:
            seconds = initial_recipe.seconds
        return self.recipe.model_copy(update={"window": float(seconds)})

    def write_assets(self, run: RunDirectory, initial: RunDirectory | None) -> None:
        texts = [row.text for row in self.dataset.get_split(TRAIN)]
        write_vocabulary(lambda: texts, self.recipe, run, initial)

    def make_training_examples(self, predictor: Transcriber) -> Examples:
        examples, overlong = self._make_examples(predictor.live_pipeline, TRAIN)
        description = (
            f"recordings of more than window = {self.recipe.seconds:g} seconds, "
            "or with too many tokens for their duration"
        )
        kept_count = len(examples.token_counts) if examples else 0
        report_overlong_examples(overlong, kept_count, description, "Split them into sentences.")
        if not examples:
            raise InputError(f"{self.dataset.name}: every recording in the train split was skipped.")
        return examples

    def make_validation_examples(self, predictor: Transcriber) -> Examples | None:
        return self._make_examples(predictor.live_pipeline, VALIDATION)[0]

    def _make_examples(self, pipeline: TranscribePipeline, split: str) -> tuple[Examples | None, list[str]]:
        """Return the examples that are within the model's limits, and the names of the other recordings."""
        features = self._get_cached_features(pipeline, split)
        if not features:
            return None, [row.name for row in self.dataset.get_split(split)]
        tokenizer = pipeline.tokenizer
        texts = (entry.recording.text for entry in features)
        targets = Sequences.from_texts(texts, tokenizer.encode, tokenizer.special_ids.pad)
        frame_counts, max_lengths = np.array([(entry.frame_count, entry.max_length) for entry in features]).T
        if pipeline.model.has_ctc_head:
            # CTC needs one encoder state per token, plus one for the blank between two equal tokens.
            max_lengths = np.minimum(
                max_lengths, frame_counts // pipeline.model.stride - _count_repeated_tokens(targets)
            )
        kept_indices = np.flatnonzero(targets.lengths <= max_lengths)
        cache: Any = self._cache

        def load_batch(example_indices: np.ndarray, shape: BatchShape) -> dict[str, np.ndarray]:
            is_padding = example_indices == PADDING_INDEX
            indices = np.where(is_padding, PADDING_INDEX, kept_indices[example_indices])
            batch = [None if index == PADDING_INDEX else features[index] for index in indices]
            source = cache.load_batch(batch, shape.source_length)
            source_mask = np.arange(source.shape[1]) < np.where(is_padding, 0, frame_counts[indices])[:, None]
            target, target_mask = targets.pad_rows(indices, shape.target_length)
            return {"source": source, "source_mask": source_mask, "target": target, "target_mask": target_mask}

        kept_recordings = {features[index].recording for index in kept_indices}
        overlong = [row.name for row in self.dataset.get_split(split) if row not in kept_recordings]
        if not kept_recordings:
            return None, overlong
        shapes = np.stack([np.ones_like(frame_counts), frame_counts, targets.lengths], 1)
        return Examples(shapes[kept_indices], targets.lengths[kept_indices], load_batch), overlong

    def compute_scores(self, predictor: Transcriber, split: str | None) -> Scores:
        texts = self._transcribe_cached_recordings(predictor) if split == VALIDATION else {}
        errors = {}
        remaining_rows = [row for row in self.dataset.get_split(split) if row.digest not in texts]
        with track_progress("Transcribing", len(remaining_rows)) as advance_progress:
            for row, result in zip(
                remaining_rows,
                predictor.stream_results((row.audio for row in remaining_rows), timed=False),
                strict=True,
            ):
                if isinstance(result, Transcript):
                    texts[row.digest] = result.text
                else:
                    errors[row.digest] = str(result)
                advance_progress(1)
        self._drop_recordings(errors)
        if not (scored_rows := self.dataset.get_split(split)):
            raise InputError(f"{self.dataset.name}: every recording in the evaluation split was skipped.")
        return compute_error_rates([texts[row.digest] for row in scored_rows], [row.text for row in scored_rows])

    def make_samples(self, predictor: Transcriber) -> list[Sample]:
        results = zip(
            self._sample_recordings,
            predictor([(samples, SAMPLE_RATE) for _, samples in self._sample_recordings]),
            strict=True,
        )
        return [Sample(Path(row.name).name, result.text, row.text, result.plot) for (row, _), result in results]

    @cached_property
    def _sample_recordings(self) -> list[tuple[Recording, np.ndarray]]:
        """The first window of each sample recording, kept in memory in case its file moves."""
        recordings = []
        for row in self.dataset.get_split(VALIDATION)[:SAMPLE_COUNT]:
            with suppress(InputError):
                recordings.append((row, next(read_windows(row.audio, self.recipe.seconds))))
        return recordings

    def _get_cached_features(self, pipeline: TranscribePipeline, split: str) -> list[AudioFeatures]:
        self._cache = self._cache or AudioCache(pipeline)
        if split not in self._features_by_split:
            self._features_by_split[split], errors = self._cache.add_recordings(self.dataset.get_split(split))
            self._drop_recordings(errors)
        return self._features_by_split[split]

    def _transcribe_cached_recordings(self, predictor: Transcriber) -> dict[str, str]:
        """Map digests to the predicted transcripts of the validation split, which training encodes only once."""
        cache = self._cache
        if not cache or cache.pipeline is not predictor.pipeline:
            return {}
        texts: dict[str, str] = {}
        features = sorted(self._get_cached_features(cache.pipeline, VALIDATION), key=lambda entry: entry.frame_count)
        batch_size = FIXED_WINDOW_BATCH_SIZE if cache.pipeline.model.has_fixed_window else 32
        for batch in iterate_batches(features, batch_size):
            recordings, frame_counts, max_lengths = zip(*batch, strict=True)
            source = cache.load_batch([*batch], frame_counts[-1]).astype(np.float32)
            outputs = cache.pipeline.transcribe_features(
                source, tf.sequence_mask(frame_counts), tf.constant(max_lengths)
            )
            for recording, row in zip(recordings, split_rows(outputs), strict=True):
                texts[recording.digest] = row["text"]
        return texts

    def _drop_recordings(self, errors: dict[str, str]) -> None:
        report_skipped("unusable recordings", errors.values())
        self.dataset.rows = [row for row in self.dataset.rows if row.digest not in errors]


def _count_repeated_tokens(sequences: Sequences) -> list[int]:
    """For each sequence, the number of tokens that equal their predecessor."""
    rows = (sequences.pad_rows(np.array([index]), length)[0][0] for index, length in enumerate(sequences.lengths))
    return [int(np.sum(token_ids[1:] == token_ids[:-1])) for token_ids in rows]
