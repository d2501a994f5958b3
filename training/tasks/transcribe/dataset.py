"""Recordings with their transcripts, read and split."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from training.data.dataset import DataSource, InMemoryDataset
from training.data.file_finder import compute_digest
from training.data.splits import TRAIN, Fingerprint, compute_key
from training.data.text_files import clean_text
from training.tasks.common.reading import get_split_priority, require_file
from training.tasks.transcribe.files import TranscriptRow, read_transcripts
from zoo.common.errors import InputError
from zoo.preprocessing.audio_files import to_audio_file
from zoo.tasks.transcribe import TranscribeRecipe

# With at least this many speakers, the data is split by speaker, so scores measure generalization to unseen speakers.
MIN_SPEAKER_COUNT = 10


class Recording(NamedTuple):
    digest: str
    text: str
    audio: Path | bytes
    name: str
    split: str | None
    location: str


class SpeechDataset(InMemoryDataset[Recording]):
    """The row order depends only on the content."""

    unit = "recordings"

    def __init__(self, recipe: TranscribeRecipe, sources: list[DataSource]) -> None:
        super().__init__(sources)
        rows_with_origins = [
            (origin, row) for origin, source in enumerate(sources) for row in self._read_source(source, recipe)
        ]
        # Of duplicate recordings, the first in this order is kept.
        rows_with_origins.sort(key=lambda pair: -get_split_priority(pair[1].split))
        rows = []
        origins = []
        keys = []
        fingerprints = [Fingerprint() for _ in sources]
        names_by_digest: dict[str, str] = {}
        for origin, row in rows_with_origins:
            if not (text := clean_text(row.text)):
                self.report.record_skipped_input(row.location, "it has no transcript")
            elif (digest := compute_digest(row.audio)) in names_by_digest:
                self.report.record_skipped_input(
                    row.location, f"its recording is a duplicate of '{names_by_digest[digest]}'"
                )
            else:
                name = row.location if isinstance(row.audio, bytes) else str(row.audio)
                names_by_digest[digest] = name
                rows.append(Recording(digest, text, row.audio, name, row.split, row.location))
                origins.append(origin)
                keys.append(compute_key(row.speaker or digest))
                fingerprints[origin].add_record(f"{digest} {row.split} {row.speaker} {text}")
        rows = self.assign_splits(rows, keys, origins, fingerprints, inputs=[compute_key(row.digest) for row in rows])
        self._first_example = next(((row.name, row.text) for row in rows if row.split == TRAIN), None)
        self.rows = sorted(rows, key=lambda row: row.digest)

    def _read_source(self, source: DataSource, recipe: TranscribeRecipe) -> list[TranscriptRow]:
        """Read the rows of `source`. Their speakers are cleared if there are too few to split by."""
        rows = (
            read_transcripts(source.path, recipe, self.report)
            if source.path
            else list(_read_in_memory_examples(source))
        )
        has_enough_speakers = len({row.speaker for row in rows}) >= MIN_SPEAKER_COUNT
        return [row if has_enough_speakers else row._replace(speaker="") for row in source.apply_split(rows)]


def _read_in_memory_examples(source: DataSource) -> Iterator[TranscriptRow]:
    for (audio, text), split, location in source.iterate_examples("(recording, transcript)", 2):
        file = to_audio_file(audio)
        if isinstance(file, Path):
            require_file(file, location)
        if not isinstance(text, str):
            raise InputError(f"{location}: a transcript must be a string, not {type(text).__name__}.")
        yield TranscriptRow(file, text, split, location)
