"""`zoo summarize`."""

from typing import Annotated, Any

import typer
from typer import Option

from training.cli.inputs import InputReader
from training.cli.options import (
    Attention,
    Beam,
    Columns,
    Documents,
    Int8,
    Json,
    ModelOption,
    Output,
    Overrides,
    Overwrite,
    load_task_model,
    split_settings,
)
from training.cli.outputs import make_output_file
from training.cli.printing import AttentionExport, Fields, print_lines
from training.data.formats import reject_unsupported_format
from training.tasks.summarize.columns import DOCUMENT_HEADINGS

BATCH_SIZE = 16  # documents; results are printed after each batch
COLUMN_TYPES = {"summary": str, "score": float}

app = typer.Typer()


@app.command("summarize")
def summarize_documents(
    file: Documents = None,
    model: ModelOption = None,
    columns: Columns = None,
    beam: Beam = None,
    prefix: Annotated[str | None, Option(help="Prepend this text to every document, as T5 requires.")] = None,
    int8: Int8 = False,
    output_path: Output = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
    attention: Attention = None,
    changes: Overrides = None,
) -> None:
    """Summarize a document, or each row of a table."""
    if file:
        reject_unsupported_format(file)
    output = make_output_file(output_path, overwrite, [file])
    options, overrides = split_settings(changes)
    overrides = {"beam": beam, "prefix": prefix} | overrides
    summarizer = load_task_model("summarize", model, int8=int8, **overrides)
    reader = InputReader(file, options, columns or (), [summarizer.recipe.direction.source, *DOCUMENT_HEADINGS])

    def predict_documents(texts: list[str]) -> Any:
        return summarizer.predict_with_errors(texts) if attention else summarizer.best(texts)

    def format_result(result: Any) -> tuple[str, Fields]:
        fields = result.get_fields() if attention else result
        return fields["summary"], fields

    attention_export = AttentionExport(attention) if attention else None
    documents = reader.read_documents()
    print_lines(
        documents, predict_documents, format_result, as_json, attention_export, output, COLUMN_TYPES, BATCH_SIZE
    )
