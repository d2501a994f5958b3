"""`zoo translate` and `zoo align`."""

from collections.abc import Iterable
from itertools import starmap
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from training.cli.inputs import InputReader
from training.cli.options import (
    Attention,
    Beam,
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
from training.common.console import log_message, show_status
from training.data.text_files import clean_text
from training.engine.hardware import start_tensorflow
from zoo.common.batching import iterate_batches
from zoo.common.errors import InputError
from zoo.families.registry import BackboneKind
from zoo.families.source import PretrainedSource
from zoo.storage import hub
from zoo.tasks.translate import DEFAULT_ALIGNER

N_BEST_COLUMN = {"n_best": [{"translation": str, "score": float}]}

app = typer.Typer()


@app.command("translate")
def translate_texts(
    file: Lines = None,
    model: ModelOption = None,
    columns: Columns = None,
    beam: Beam = None,
    n_best: Annotated[
        int | None, Option(min=1, help="Print this many translations per line, separated by tabs.")
    ] = None,
    prefix: Annotated[str | None, Option(help="Prepend this text to every source, as T5 requires.")] = None,
    int8: Int8 = False,
    output_path: Output = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
    attention: Attention = None,
    changes: Overrides = None,
) -> None:
    """Translate each row of a table, or each line."""
    output = make_output_file(output_path, overwrite, [file])
    options, overrides = split_settings(changes)
    overrides = {"beam": beam, "prefix": prefix} | overrides
    if n_best and int8:
        raise InputError("--n-best is not available with --int8, whose search returns one translation. Remove either.")
    translator = load_task_model("translate", model, int8=int8, small_ops=True, live=bool(n_best), **overrides)
    source = translator.recipe.direction.source
    reader = InputReader(file, options, columns or (), [source, "source_text", "source", "src", "input"])
    settings = translator.recipe.model

    def predict_lines(lines: list[str]) -> Iterable[Any]:
        return translator.translate_n_best(lines, n_best) if n_best else translator.best(lines)

    def format_result(result: Any) -> tuple[str, Fields]:
        hypotheses = result if n_best else [result]
        fields = dict(hypotheses[0])
        if n_best:
            fields["n_best"] = [{key: row[key] for key in ("translation", "score")} for row in hypotheses]
        return "\t".join(row["translation"] for row in hypotheses), fields

    def select_plot_results(lines: list[str], _: list[Any]) -> tuple[Iterable[Any], int]:
        def filter_plot_result(line_number: int, result: Any) -> Any:
            if not isinstance(result, InputError) and result.text and not result.tokens:
                log_message(f"Line {line_number} is not plotted. {result.warnings[-1]}", style="yellow")
            return None if isinstance(result, InputError) or not result.tokens else result

        results = (result for batch in iterate_batches(lines, 8) for result in translator.predict_with_errors(batch))
        return starmap(filter_plot_result, enumerate(results, start=1)), len(lines)

    def count_min_weights(line: str) -> int:
        """A lower bound: the encoder's attention weights only, with one token per word."""
        word_count = len(line.split())
        map_count = settings.get("heads", 0) * settings.get("encoder_layers", 0)
        return map_count * word_count**2 if word_count < settings["max_source_length"] else 0

    attention_export = AttentionExport(attention, select_plot_results, count_min_weights) if attention else None
    column_types = {"translation": str, "score": float, "warnings": list[str]} | (N_BEST_COLUMN if n_best else {})
    print_lines(reader.read_chunks(), predict_lines, format_result, as_json, attention_export, output, column_types)


@app.command("align")
def align_words(
    file: Annotated[Path | None, Argument(metavar="[FILE]", help="Lines of `source ||| target`.")] = None,
    model: ModelOption = None,
    layer: Annotated[int | None, Option(help="The layer to use, counted from 1.")] = None,
    shift: Annotated[
        bool, Option("--shift", help="Use the decoder step whose input is the word, not the previous step.")
    ] = False,
    output_path: Output = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
    changes: Overrides = None,
) -> None:
    """Align the words of sentence pairs, as SOURCE-TARGET indices from 0. The default is multilingual BERT."""
    output = make_output_file(output_path, overwrite, [file])
    model = model or DEFAULT_ALIGNER
    options, overrides = split_settings(changes)
    aligner: Any
    if hub.is_hub_model(model) and PretrainedSource(model).kind == BackboneKind.TEXT_ENCODER:
        if shift or overrides:
            option = "--shift" if shift else next(iter(overrides))
            raise InputError(
                f"{option} requires a translator, but {model} is an encoder. Remove it, or change --model."
            )
        with show_status(f"Loading {model}"):
            start_tensorflow()
            from zoo.tasks.translate.word_aligner import WordAligner

            aligner = WordAligner(model, layer)
    else:
        translator = load_task_model("translate", model, small_ops=True, live=True, **overrides)
        from zoo.tasks.translate.attention_aligner import AttentionAligner

        aligner = AttentionAligner(translator, layer, shift)
    format_error = InputError("Expected a source and its target, separated by one tab or by |||.")

    def align_lines(lines: list[str]) -> Iterable[Any]:
        rows = [line.split("|||") if "|||" in line else line.strip("\t ").split("\t") for line in lines]
        pairs = [
            (clean_text(row[0]).split(), clean_text(row[1]).split()) if len(row) == 2 else ([], []) for row in rows
        ]
        results = zip(lines, rows, aligner(pairs), strict=True)
        return [
            alignments if len(row) == 2 or not clean_text(line) else format_error for line, row, alignments in results
        ]

    def format_result(alignments: Any) -> tuple[str, Fields]:
        return " ".join(f"{source}-{target}" for source, target in alignments), {"links": alignments}

    print_lines(
        InputReader(file, options).read_lines(),
        align_lines,
        format_result,
        as_json,
        None,
        output,
        {"links": list[list[int]]},
    )
