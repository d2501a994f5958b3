"""`zoo classify`."""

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
from training.cli.table_writers import ColumnTypes
from zoo.common.errors import InputError
from zoo.presets import PRESETS
from zoo.tasks.classify import ZERO_SHOT_PRESET

ZERO_SHOT_BATCH_SIZE = 64  # Each text takes a pass for each label, so progress is reported more often.

app = typer.Typer()


@app.command("classify")
def classify_texts(
    file: Lines = None,
    model: ModelOption = None,
    columns: Columns = None,
    pairs: Annotated[bool, typer.Option("--pairs", help="The hub model classifies text pairs.")] = False,
    labels: Annotated[
        str | None, typer.Option(metavar="A,B,C", help="Choose among these labels, with an entailment model.")
    ] = None,
    int8: Int8 = False,
    output_path: Output = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
    attention: Attention = None,
    changes: Overrides = None,
) -> None:
    """Label each row of a table, or each line. The two texts of a pair are separated by a tab."""
    output = make_output_file(output_path, overwrite, [file])
    options, settings = split_settings(changes)
    settings = {"pairs": pairs or None, "labels": labels} | settings
    if settings["labels"] is not None:
        if pairs or not settings["labels"]:
            raise InputError("--labels needs at least one label, and classifies single texts, so without --pairs.")
        model = model or str(PRESETS[ZERO_SHOT_PRESET])
    classifier = load_task_model("classify", model, int8=int8, **settings)
    is_pair = classifier.takes_pairs
    is_multi_label = classifier.is_multi_label
    headings = [classifier.recipe.columns.text, classifier.recipe.columns.second_text]
    reader = InputReader(file, options, columns or (), headings, is_pair)

    def predict_lines(lines: list[str]) -> Any:
        texts = [tuple(line.strip().split("\t")) if is_pair and "\t" in line.strip() else line for line in lines]
        return classifier.predict_with_errors(texts, attention=as_json or bool(attention))

    def format_result(result: Any) -> tuple[str, Fields]:
        decision = {"labels": result.labels} if is_multi_label else {"score": result.probabilities.get(result.label)}
        explanation = {"tokens": result.tokens, "relevance": result.relevance.astype(float).round(4).tolist()}
        return result.label, {"label": result.label, **decision, "probabilities": result.probabilities, **explanation}

    attention_export = AttentionExport(attention) if attention else None
    column_types: ColumnTypes = {"labels": list[str]} if is_multi_label else {"label": str, "score": float}
    column_types |= {"probabilities": dict[str, float]}
    batch_size = ZERO_SHOT_BATCH_SIZE if classifier.recipe.labels else None
    print_lines(
        reader.read_chunks(), predict_lines, format_result, as_json, attention_export, output, column_types, batch_size
    )
