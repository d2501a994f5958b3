"""The input of a transcriber's trainable part for each recording, computed once and streamed from disk."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from training.data.feature_cache import CacheEntry, FeatureCache
from training.data.file_finder import compute_digest
from training.tasks.transcribe.dataset import Recording
from zoo.common.errors import InputError
from zoo.preprocessing.audio_files import encode_wav
from zoo.primitives.fingerprints import compute_fingerprint
from zoo.tasks.transcribe.pipeline import TranscribePipeline
from zoo.tasks.transcribe.predictor import read_windows


class AudioFeatures(NamedTuple):
    """A recording whose features are in the cache."""

    recording: Recording
    frame_count: int
    max_length: int  # the maximum number of tokens that beam search generates for the recording


class AudioCache(FeatureCache):
    """One float16 array for each recording: its spectrogram, or a frozen encoder's states."""

    def __init__(self, pipeline: TranscribePipeline) -> None:
        encoder = pipeline.model.encoder
        fingerprint = "-".join(map(str, pipeline.source_shape))
        if pipeline.model.states_shape is not None:
            fingerprint = compute_fingerprint([pipeline.source_shape, encoder.compute_dtype], encoder)
        super().__init__("sounds-2", fingerprint)
        self.pipeline = pipeline

    def add_recordings(self, recordings: list[Recording]) -> tuple[list[AudioFeatures], dict[str, str]]:
        """Return the recordings that fit in one window, and the error message of each invalid one by digest."""
        pipeline = self.pipeline
        cached = []
        errors = {}

        def iterate_entries() -> Iterator[list[CacheEntry]]:
            for recording in recordings:
                try:
                    samples = self._read_single_window(recording)
                except InputError as error:
                    errors[recording.digest] = str(error)
                    continue
                if samples is not None:
                    frame_count = int(pipeline.count_frames(len(samples)))
                    cached.append(AudioFeatures(recording, frame_count, int(pipeline.compute_max_length(samples))))
                    yield [CacheEntry(recording.digest, samples, 2 * frame_count * pipeline.source_shape[1])]

        def compute_features(batch: list[tf.Tensor]) -> list[np.ndarray]:
            return [pipeline.extract_features(samples).numpy().astype(np.float16) for samples in batch]

        self.fill_entries(iterate_entries(), compute_features, "Encoding recordings", len(recordings))
        return cached, errors

    def load_batch(self, batch: list[AudioFeatures | None], frame_count: int) -> np.ndarray:
        """[B, frames, D], with zeros for padding and for a row of None."""
        fixed_frame_count, width = self.pipeline.source_shape
        sources = np.zeros((len(batch), fixed_frame_count or frame_count, width), np.float16)
        for features, source in zip(batch, sources, strict=True):
            if features:
                self.read_into(features.recording.digest, source)
        return sources

    def _read_single_window(self, recording: Recording) -> tf.Tensor | None:
        """Return the samples, quantized as in a request, or None if the recording exceeds one window."""
        samples, *later_windows = islice(read_windows(recording.audio, self.pipeline.recipe.seconds, recording.name), 2)
        if compute_digest(recording.audio) != recording.digest:
            raise InputError(f"{recording.name}: the file has changed since the transcripts were read.")
        return None if later_windows else self.pipeline.decode_wav(encode_wav(samples))
