"""`zoo caption`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

from training.cli.options import Attention, Beam, Int8, Json, ModelOption, Output, Overwrite, load_task_model
from training.cli.outputs import make_output_file
from training.cli.printing import Fields, print_files
from zoo.preprocessing.image_files import find_images

COLUMN_TYPES = {"caption": str, "score": float}

app = typer.Typer()


@app.command("caption")
def caption_images(
    inputs: Annotated[list[Path], typer.Argument(metavar="IMAGE|DIRECTORY...")],
    model: ModelOption = None,
    beam: Beam = None,
    int8: Int8 = False,
    output_path: Output = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
    attention: Attention = None,
) -> None:
    """Caption images."""
    output = make_output_file(output_path, overwrite, inputs)

    def predict_files(images: list[Path]) -> Iterable[Any]:
        return iter(load_task_model("caption", model, int8=int8, beam=beam).stream_results(images))

    def format_result(result: Any) -> tuple[str, Fields]:
        return result.text, {"caption": result.text, "score": result.score}

    print_files(inputs, "image", find_images, predict_files, format_result, as_json, attention, output, COLUMN_TYPES)
