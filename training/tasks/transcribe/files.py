"""Readers for transcripts: tables, the Sphinx and LibriSpeech line formats, and sidecar text files."""

import re
import reprlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from training.data.formats import TABLES, format_location
from training.data.media import MediaDirectory, MediaKind
from training.data.report import Report
from training.data.splits import assign_file_splits, find_split_in_path
from training.data.table_reader import TableReader
from training.data.tables import Table, is_free_text, normalize_heading
from training.data.text_files import clean_text, get_suffix, read_lines
from training.tasks.common.reading import drop_json_duplicates, make_missing_column_error, normalize_column_settings
from training.tasks.transcribe.kaldi import is_kaldi_text, read_kaldi
from zoo.common.errors import InputError
from zoo.preprocessing.audio_files import is_audio_file
from zoo.tasks.transcribe import TranscribeRecipe

# Headings are in order of priority.
AUDIO_HEADINGS = ["file", "filename", "audio", "path", "audiofilepath", "audiofile", "audiopath", "filepath", "wav",
                  "wavfilename", "recording", "clip", "name", "id"]  # fmt: skip
TEXT_HEADINGS = ["text", "transcript", "transcription", "sentence", "normalizedtext", "words"]
SPEAKER_HEADINGS = ["speaker", "speakerid", "clientid"]
LINE_PATTERNS = {
    ".transcription": re.compile(r"(?:<s> )?(?P<text>.*?) ?(?:</s> )?\((?P<file>[^()]+)\)"),  # Sphinx
    ".trans.txt": re.compile(r"(?P<file>\S+) ?(?P<text>.*)"),  # LibriSpeech
}
RECORDINGS = MediaKind("recording", "transcript", is_audio_file, (".txt", ".lab"))


class TranscriptRow(NamedTuple):
    audio: Any  # the file name from the table; after lookup, a path or the file's bytes
    text: str
    split: str | None
    location: str
    speaker: str | None = ""  # None selects the name of the recording's directory.


def read_transcripts(data: Path, recipe: TranscribeRecipe, report: Report) -> list[TranscriptRow]:
    media = MediaDirectory(data, RECORDINGS, report)
    tables = _find_transcript_files(media, recipe) if data.is_dir() else {data: None}
    rows = [
        (path.parent, row._replace(split=row.split or split))
        for path, split in tables.items()
        for row in _read_file(path, recipe, report)
    ]
    if not tables:
        for path, audio in media.use_sidecars().items():
            text = " ".join(read_lines(path, recipe.encoding))
            split = find_split_in_path(path.parent, data)
            rows.append((path.parent, TranscriptRow(audio.name, text, split, str(path))))
    if not rows:
        report.record_skipped_input(
            media.root, "it has no transcripts. Add a transcripts.csv with the columns file,text"
        )
    # Sphinx and LibriSpeech keep a speaker's recordings in one directory.
    return [
        row._replace(audio=audio, speaker=audio.parent.name if row.speaker is None else row.speaker)
        for row, audio in media.locate_files(rows, bool(tables))
    ]


def _find_transcript_files(media: MediaDirectory, recipe: TranscribeRecipe) -> dict[Path, str | None]:
    """Map each transcript file to its split. If there are several candidates, unparsable ones are skipped."""
    root = media.root
    report = media.report
    if kaldi_files := list(filter(is_kaldi_text, media.other_files)):
        return assign_file_splits(kaldi_files, root, report)
    suffixes = (*TABLES, ".txt", *LINE_PATTERNS)
    candidates = [path for path in media.other_files if path.name.lower().removesuffix(".gz").endswith(suffixes)]
    candidates = drop_json_duplicates(candidates)
    errors = {}
    for path in candidates:
        try:
            next(_read_file(path, recipe, Report()), None)
        except InputError as error:
            errors[path] = error
    # A table whose name indicates a split or transcripts is required, so its error is raised.
    required_files = [
        path
        for path in errors
        if get_suffix(path) in TABLES and (find_split_in_path(path, root) or "transcri" in path.name.lower())
    ]
    if errors and not media.has_sidecars and (required_files or len(errors) == len(candidates)):
        raise errors[[*required_files, *errors][0]]
    for path, parse_error in errors.items():
        report.record_skipped_input(path, str(parse_error).removeprefix(str(path)).strip(" :,."))
    return assign_file_splits([path for path in candidates if path not in errors], root, report)


def _read_file(path: Path, recipe: TranscribeRecipe, report: Report) -> Iterator[TranscriptRow]:
    if is_kaldi_text(path):
        for name, transcript, location, speaker_id in read_kaldi(path, recipe.encoding, report):
            yield TranscriptRow(name, transcript, None, location, speaker_id)
    elif pattern := next(
        (LINE_PATTERNS[suffix] for suffix in LINE_PATTERNS if path.name.lower().endswith(suffix)), None
    ):
        yield from _read_line_format(path, pattern, recipe.encoding, report)
    else:
        yield from _read_table(path, recipe, report)


def _read_line_format(path: Path, pattern: re.Pattern[str], encoding: str, report: Report) -> Iterator[TranscriptRow]:
    report.record_read_file(path, "a transcript on each line")
    for line_number, line in enumerate(map(clean_text, read_lines(path, encoding)), start=1):
        location = format_location(path, line_number)
        if match := pattern.fullmatch(line):
            yield TranscriptRow(match["file"], match["text"], None, location, speaker=None)
        elif line:
            report.record_skipped_input(location, "it has no recording name")


def _read_table(path: Path, recipe: TranscribeRecipe, report: Report) -> Iterator[TranscriptRow]:
    known_headings = {*AUDIO_HEADINGS, *normalize_column_settings(recipe.columns.audio, recipe.columns.text)}

    def is_header(cells: list[str]) -> bool:
        has_known_heading = any(normalize_heading(cell) in known_headings for cell in cells)
        return has_known_heading and not any(is_audio_file(Path(cell)) for cell in cells)

    table = TableReader(path, recipe, report, is_header).read_table()
    audio_column, text_column = _find_columns(table, recipe)
    _reject_segment_offsets(table)
    indices = [audio_column, text_column]
    if (speaker_column := table.find_column("", SPEAKER_HEADINGS)) is not None:
        indices.append(speaker_column)
    description = f"{table.names[audio_column]} -> {table.names[text_column]}"
    for row_number, cells, split in table.select_rows(description, indices):
        location = format_location(path, row_number)
        if not all(isinstance(cell, str) for cell in cells):
            raise InputError(
                f"{location}: the file name and transcript must be strings, "
                f"not {reprlib.repr(cells)}. Save the audio as files."
            )
        yield TranscriptRow(cells[0], cells[1], split, location, *cells[2:])


def _find_columns(table: Table, recipe: TranscribeRecipe) -> tuple[int, int]:
    """Return the indices of the audio column and the text column."""
    audio_column = table.find_column(recipe.columns.audio, AUDIO_HEADINGS)
    text_column = table.find_column(recipe.columns.text, TEXT_HEADINGS)
    file_name_columns = [
        index
        for index in range(table.width)
        if any(is_audio_file(Path(str(cell))) for cell in table.get_column(index)[:5])
    ]
    if not recipe.columns.audio and len(file_name_columns) == 1:
        audio_column = file_name_columns[0]
    if text_column is None and not table.header:
        if table.width == 2:
            audio_column = audio_column or 0
            text_column = table.find_other_text_column(audio_column)
        elif table.width == 3 and table.separator == "|" and not audio_column:
            audio_column = 0
            text_column = _find_ljspeech_text(table)
    if audio_column is None or text_column is None:
        raise make_missing_column_error(table, "audio" if audio_column is None else "text")
    return audio_column, text_column


def _reject_segment_offsets(table: Table) -> None:
    """Raise an InputError if a column of start times has a nonzero value."""
    offset_columns = [
        index for index, name in enumerate(table.names) if re.match("offset|start|begin", normalize_heading(name))
    ]
    if any(re.search("[1-9]", str(cell)) for index in offset_columns for cell in table.get_column(index)):
        raise InputError(
            f"{table.describe_columns()}, so its rows are segments of recordings. Save each segment as a separate file."
        )


def _find_ljspeech_text(table: Table) -> int | None:
    """The text column of `id|text|normalized text` (the last, without digits) or of `id|speaker|text`."""
    columns = [index for index in (1, 2) if is_free_text(table.get_column(index))]
    has_digits = bool(re.search(r"\d", "".join(table.get_column(2))))
    is_normalized = table.path.stem.lower().startswith("metadata") and not has_digits
    return columns[-1] if len(columns) == 1 or (columns and is_normalized) else None
