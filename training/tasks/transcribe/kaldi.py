"""Kaldi data directories: `text`, `wav.scp` and optionally `utt2spk`. Each line has an utterance id and a value."""

from collections.abc import Iterator
from pathlib import Path

from training.data.formats import format_location
from training.data.report import Report
from training.data.text_files import read_lines
from zoo.common.errors import InputError


def is_kaldi_text(path: Path) -> bool:
    return path.name == "text" and path.with_name("wav.scp").is_file()


def read_kaldi(path: Path, encoding: str, report: Report) -> Iterator[tuple[str, str, str, str]]:
    """Yield the audio file name, transcript, location and speaker of each utterance in the `text` file `path`."""
    if (segments := path.with_name("segments")).exists():
        raise InputError(f"{segments} lists segments of recordings. Save each segment as a separate file.")
    recordings = _read_entries(path.with_name("wav.scp"), encoding, report, "the file of each utterance")
    speakers = _read_entries(path.with_name("utt2spk"), encoding, report, "the speaker of each utterance")
    for location, name in recordings.values():
        if name.endswith("|"):
            raise InputError(
                f"{location}: commands are not supported. Save the command's output, and use that file's path."
            )
    for utterance, (location, text) in _read_entries(path, encoding, report, "a transcript on each line").items():
        if utterance in recordings:
            yield recordings[utterance][1], text, location, speakers.get(utterance, ("", ""))[1]
        else:
            report.record_skipped_input(location, f"wav.scp has no utterance '{utterance}'")


def _read_entries(path: Path, encoding: str, report: Report, description: str) -> dict[str, tuple[str, str]]:
    """Map each utterance id to the location of its line and its value."""
    if not path.is_file():
        return {}
    report.record_read_file(path, description)
    entries = {}
    for line_number, line in enumerate(read_lines(path, encoding), start=1):
        if fields := line.strip().split(maxsplit=1):
            if fields[0] in entries:
                raise InputError(f"{format_location(path, line_number)}: the utterance id '{fields[0]}' occurs twice.")
            entries[fields[0]] = format_location(path, line_number), "".join(fields[1:])
    return entries
