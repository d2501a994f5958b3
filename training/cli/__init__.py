"""The `zoo` command. TensorFlow is imported inside the commands, so that `--help` is fast."""

import sys
from importlib import import_module

import typer

from training.common.console import log_message
from zoo.common.errors import InputError
from zoo.config.registry import TASK_PACKAGES
from zoo.storage.files import report_disk_full


def main() -> None:
    app = typer.Typer(
        help="The classic attention models: train one, visualize its attention, serve it.",
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for package in (__name__, *(f"training.tasks.{name}" for name in TASK_PACKAGES.values())):
        app.add_typer(import_module(f"{package}.commands").app)
    # Output, like input, is UTF-8 in every locale. surrogateescape preserves the bytes of file names.
    sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")  # type: ignore[union-attr]
    try:
        with report_disk_full():
            app(prog_name="zoo")
    except (InputError, OSError) as error:
        log_message(str(error), style="red")
        sys.exit(2)
