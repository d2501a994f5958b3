"""`zoo label`."""

from collections.abc import Iterable
from functools import partial
from typing import Annotated, Any

import typer

from training.cli.inputs import InputReader
from training.cli.options import (
    Attention,
    Columns,
    Int8,
    Json,
    Lines,
    ModelOption,
    Output,
    Overrides,
    Overwrite,
    load_task_model,
    split_settings,
)
from training.cli.outputs import make_output_file
from training.cli.printing import AttentionExport, Fields, print_lines
from zoo.common.errors import InputError

SPAN_TYPE = {"frame": int, "label": str, "text": str, "start": int, "end": int, "score": float}
COLUMN_TYPES = {"tagged": str, "spans": [SPAN_TYPE]}

app = typer.Typer()


@app.command("label")
def label_sentences(
    file: Lines = None,
    model: ModelOption = None,
    columns: Columns = None,
    tokens: Annotated[bool, typer.Option("--tokens", help="Split the words at spaces only.")] = False,
    int8: Int8 = False,
    output_path: Output = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
    attention: Attention = None,
    changes: Overrides = None,
) -> None:
    """Label roles or entities. Mark a predicate as in `Tom *chased* the cat.`, or let the model detect predicates."""
    output = make_output_file(output_path, overwrite, [file])
    options, overrides = split_settings(changes)
    labeller = load_task_model("srl", model, int8=int8, **overrides)
    settings = labeller.recipe.model

    def format_result(result: Any) -> tuple[str, Fields]:
        frames = [
            {"predicate": frame.predicate, "tags": frame.tags, "spans": [span._asdict() for span in frame.spans]}
            for frame in result.frames
        ]
        fields = {"words": result.tokens, "length": len(result.tokens), "frames": frames}
        if output:  # A table has one list of spans, since a cell with nested frames is hard to query.
            spans = [{"frame": index} | span for index, frame in enumerate(frames) for span in frame["spans"]]
            fields |= {"tagged": "\n".join(frame.text for frame in result.frames), "spans": spans}
        return result.text, fields

    def select_plot_results(_: list[str], results: list[Any]) -> tuple[Iterable[Any], int]:
        frames = [frame for result in results if not isinstance(result, InputError) for frame in result.frames]
        return frames, len(frames)

    def count_min_weights(line: str) -> int:
        """A lower bound: the attention weights of one frame."""
        word_count = len(line.split())
        map_count = settings.get("heads", 1) * settings.get("layers", 1)
        return map_count * word_count**2 if word_count <= settings["max_source_length"] else 0

    attention_export = AttentionExport(attention, select_plot_results, count_min_weights) if attention else None
    reader = InputReader(file, options, columns or ())
    print_lines(
        reader.read_chunks(),
        partial(labeller.predict_with_errors, tokens=tokens),
        format_result,
        as_json,
        attention_export,
        output,
        COLUMN_TYPES,
    )
