"""Locking and creating a run directory, without overwriting an existing run."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import tomli_w
from filelock import FileLock, Timeout

from training.runs.arguments import OUT_HINT
from zoo.common.errors import InputError
from zoo.common.types import JsonDict
from zoo.config.recipe import Recipe
from zoo.presets import is_preset
from zoo.storage.files import write_atomically
from zoo.storage.migrations import FORMAT_VERSION
from zoo.storage.run_directory import RunDirectory, read_record

LOCK_FILE = ".lock"


@contextmanager
def lock_run(run: RunDirectory) -> Iterator[None]:
    """Holds an exclusive lock on the directory."""
    has_unrelated_files = run.path.is_file() or (not run.record_file.exists() and any(run.path.glob("[!.]*")))
    if has_unrelated_files or is_preset(run.path):
        raise InputError(f"{run.path} exists and is not a run directory. {OUT_HINT}")
    run.path.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(run.path / LOCK_FILE).acquire(timeout=0)
    except Timeout:
        raise InputError(f"Another process is training in {run.path}. Wait for it, or choose another --out.") from None
    with lock:
        yield


def has_checkpoints(run: RunDirectory) -> bool:
    """Whether the directory has a checkpoint after step 0, which a new run would overwrite."""
    if not run.record_file.exists():
        return False
    read_record(run.record_file)  # This rejects a run in a newer format.
    return bool(set(run.get_checkpoint_path(0).parent.glob("step-*")) - {run.get_checkpoint_path(0)})


def create_run(run: RunDirectory, recipe: Recipe, record: JsonDict) -> None:
    """Writes a new run, replacing the files of any earlier run that has no checkpoint."""
    write_record(run.record_file, record)
    for stale_file in (run.metrics_file, run.get_checkpoint_path(0)):
        stale_file.unlink(missing_ok=True)
    write_recipe(run, recipe)


def write_record(path: Path, record: JsonDict) -> None:
    """Writes JSON atomically, with the current format version unless `record` has one."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(json.dumps({"format": FORMAT_VERSION, **record}, indent=2) + "\n")


def write_recipe(run: RunDirectory, recipe: Recipe) -> None:
    with write_atomically(run.recipe_file) as temporary_path:
        temporary_path.write_text(tomli_w.dumps(recipe.model_dump()), encoding="utf-8")
