"""`zoo answer`, for questions on a text (the task `qa`) and on an image (the task `vqa`)."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from training.cli.options import (
    Attention,
    Int8,
    Json,
    ModelOption,
    Output,
    Overrides,
    Overwrite,
    load_task_model,
    split_settings,
    validate_input_file,
)
from training.cli.outputs import make_output_file
from training.cli.printing import AttentionExport, Fields, print_lines
from training.cli.table_writers import ColumnTypes
from training.tasks.qa.inputs import IMAGE_TASK, TEXT_TASK, read_question_inputs
from zoo import presets
from zoo.common.errors import InputError
from zoo.inference.locate import detect_task

BATCH_SIZE = 32  # Results are printed after each batch.
RESULT_COLUMNS: dict[str, ColumnTypes] = {
    TEXT_TASK: {"answer": str, "score": float, "start": int, "end": int},
    IMAGE_TASK: {"answer": str, "score": float, "warnings": list[str]},
}

app = typer.Typer()


@app.command("answer")
def answer_questions(
    file: Annotated[
        Path | None,
        Argument(
            metavar="[TABLE]",
            help="The questions, the contexts or images, or both; by default, standard input.",
            callback=validate_input_file,
        ),
    ] = None,
    question: Annotated[str | None, Option(metavar="TEXT", help="The question, for every context or image.")] = None,
    context: Annotated[
        Path | None, Option(metavar="FILE", help="A text file, for every question.", callback=validate_input_file)
    ] = None,
    image: Annotated[
        Path | None, Option(metavar="FILE", help="An image, for every question.", callback=validate_input_file)
    ] = None,
    model: ModelOption = None,
    columns: Annotated[
        list[str] | None,
        Option("--column", metavar="NAME", help="The table's question column, and then its context or image column."),
    ] = None,
    int8: Int8 = False,
    output_path: Output = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
    attention: Attention = None,
    changes: Overrides = None,
) -> None:
    """Answer questions on a text of any length, or on an image. An empty line means that there is no answer."""
    output = make_output_file(output_path, overwrite, [file, context, image])
    options, settings = split_settings(changes)
    model_task = detect_task(presets.locate_model(model)) if model else None
    task, inputs, make_pair = read_question_inputs(file, question, context, image, columns or [], options, model_task)
    if model_task in RESULT_COLUMNS and model_task != task:
        expected_input = "an image" if model_task == IMAGE_TASK else "a text"
        raise InputError(f"{model} answers questions on {expected_input}. Choose another --model, or remove it.")
    answerer = load_task_model(task, model, int8=int8, **settings)
    column_types = RESULT_COLUMNS[task]

    def predict_rows(rows: list[tuple[str, ...]]) -> Any:
        return answerer.predict_with_errors(list(map(make_pair, rows)), attention=bool(attention))

    def format_result(result: Any) -> tuple[str, Fields]:
        return result.answer, {name: getattr(result, name) for name in column_types}

    attention_export = AttentionExport(attention) if attention else None
    print_lines(inputs, predict_rows, format_result, as_json, attention_export, output, column_types, BATCH_SIZE)
