"""`zoo transcribe`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from training.cli.options import Attention, Beam, Int8, Json, ModelOption, Overwrite, load_task_model
from training.cli.outputs import OutputFile, make_output_file
from training.cli.printing import Fields, expand_directories, print_files
from training.common.console import log_message, track_progress
from zoo.common.errors import InputError
from zoo.preprocessing.audio_files import find_audio_files, measure_duration

SUBTITLE_SUFFIXES = (".srt", ".vtt")
COLUMN_TYPES = {"text": str, "score": float, "language": str, "seconds": float, "warnings": list[str]}
TIMED_TEXTS = [{"start": float, "end": float, "text": str}]

app = typer.Typer()


@app.command("transcribe")
def transcribe_recordings(
    inputs: Annotated[list[Path], Argument(metavar="AUDIO|DIRECTORY...")],
    model: ModelOption = None,
    language: Annotated[
        str | None, Option(help="The spoken language, as a code such as de. By default, Whisper detects it.")
    ] = None,
    translate: Annotated[bool, Option("--translate", help="Translate the speech to English.")] = False,
    prompt: Annotated[str | None, Option(metavar="TEXT", help="Names and jargon, spelled as expected.")] = None,
    beam: Beam = None,
    int8: Int8 = False,
    output_path: Annotated[
        Path | None,
        Option(
            "--output", metavar="FILE", help="Write subtitles (srt, vtt) or a table (csv, tsv, jsonl, parquet, xlsx)."
        ),
    ] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
    attention: Attention = None,
) -> None:
    """Transcribe recordings. With --json, each segment and each word has timestamps."""
    output = make_output_file(output_path, overwrite, inputs, SUBTITLE_SUFFIXES)
    subtitle_file = output if output and output.suffix in SUBTITLE_SUFFIXES else None
    if subtitle_file and (file_count := len(expand_directories(inputs, "audio", find_audio_files))) > 1:
        raise InputError(f"--output {output_path} takes one recording, not {file_count}. Run the command for each.")
    table_file = None if subtitle_file else output
    has_timed_columns = bool(table_file and table_file.suffix in (".jsonl", ".ndjson", ".parquet"))

    def predict_files(files: list[Path]) -> Iterable[Any]:
        settings: dict[str, Any] = {
            "language": language and language.lower(),
            "translate": translate or None,
            "prompt": prompt,
        }
        transcriber = load_task_model("transcribe", model, int8=int8, beam=beam, **settings)
        if subtitle_file:
            return _write_subtitles(transcriber, files[0], subtitle_file)
        return iter(transcriber.stream_results(files, timed=as_json or has_timed_columns or bool(attention)))

    def format_result(result: Any) -> tuple[str, Fields]:
        fields = {name: getattr(result, name) for name in COLUMN_TYPES}
        timed_fields = {name: [span._asdict() for span in getattr(result, name)] for name in ("segments", "words")}
        return result.text, fields | timed_fields

    column_types = COLUMN_TYPES | ({"segments": TIMED_TEXTS, "words": TIMED_TEXTS} if has_timed_columns else {})
    print_files(
        inputs, "audio", find_audio_files, predict_files, format_result, as_json, attention, table_file, column_types
    )


def _write_subtitles(transcriber: Any, recording: Path, output: OutputFile) -> list[Any]:
    """Return the recording's transcript or error. After an error, no file is written."""
    duration = round(measure_duration(recording)) if recording.is_file() else None  # A pipe can be read only once.
    with track_progress("Seconds", duration) as advance_progress:
        [result] = transcriber.stream_results([recording], on_window=advance_progress)
    if not isinstance(result, InputError):
        with output.write_atomically() as path:
            path.write_text(result.to_srt() if output.suffix == ".srt" else result.to_vtt(), encoding="utf-8")
        cue_count = len(result.segments)
        log_message(f"Wrote {output.path}: {cue_count:,} cue{'' if cue_count == 1 else 's'}.")
    return [result]
