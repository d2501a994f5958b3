"""A cache of exports, so that a model is traced, or converted to int8, only on its first use.

An entry is graphs/REQUEST-FILES/NAME/1. The first hash identifies the model, its settings and the precision, and the
second the state of every file that the graphs depend on. A process holds a shared lock on each entry that it uses.
"""

import fcntl
import hashlib
import os
import re
import shutil
import weakref
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import tensorflow as tf

from zoo.common.errors import InputError
from zoo.common.types import JsonDict
from zoo.inference.load import load_predictor
from zoo.inference.locate import find_export, get_model_name, is_int8_export
from zoo.inference.pipeline import Pipeline
from zoo.inference.predictor import Predictor
from zoo.runtimes.saved_model import write_signatures
from zoo.storage import hub
from zoo.storage.directories import get_cache_directory
from zoo.storage.files import list_visible_files, write_atomically
from zoo.storage.run_directory import RunDirectory

MAX_CACHE_BYTES = 10_000_000_000
ENTRY_NAME = re.compile("[0-9a-f]{16}-[0-9a-f]{16}")
PACKAGE_DIRECTORY = Path(__file__).parents[1]


def load_traced_run(run_directory: Path) -> Predictor:
    """The float32 model of a preset or a run directory."""
    export_path = _get_export_path(run_directory, {}, "float32")

    def reload_pipeline() -> Pipeline | None:
        """None if the run has since changed or moved."""
        with suppress(InputError, OSError):
            if _get_export_path(run_directory, {}, "float32") == export_path:
                return load_predictor(run_directory, {}).pipeline
        return None

    if predictor := _load_entry(export_path):
        predictor.reload = reload_pipeline
        return predictor
    predictor = load_predictor(run_directory, {})
    with suppress(OSError, tf.errors.OpError):  # The cache is optional here, so write errors are ignored.
        _evict_entries(export_path.parents[1])
        with write_atomically(export_path) as temporary_path:
            write_signatures(predictor, predictor.live_pipeline.signatures, temporary_path)
    return predictor


def load_int8_model(source: Path | str, overrides: JsonDict) -> Predictor:
    return load_predictor(source, overrides) if is_int8_export(source) else load_int8_entry(source, overrides)[0]


def load_int8_entry(source: Path | str, overrides: JsonDict) -> tuple[Predictor, Path]:
    """The cached int8 model and its path, which is not evicted while that predictor exists."""
    export_path = _get_export_path(source, overrides, "int8")
    predictor = _load_entry(export_path)
    if predictor is None:
        _write_int8_entry(load_predictor(source, overrides), export_path)
        predictor = _load_entry(export_path)
    if predictor is None:
        raise InputError(f"{export_path} cannot be read. Check ZOO_CACHE, and run the command again.")
    if not hub.is_hub_model(source):  # An export's record omits the paths of the data, which evaluation needs.
        predictor.data_record = RunDirectory(Path(source)).read_data_record()
    return predictor, export_path


def _write_int8_entry(predictor: Predictor, export_path: Path) -> None:
    from zoo.runtimes.onnx.export import write_onnx_export  # Deferred, because only a first use needs onnx.

    _evict_entries(export_path.parents[1])
    try:
        with write_atomically(export_path) as temporary_path:
            write_onnx_export(predictor, temporary_path, int8=True)
    except OSError:
        if not export_path.exists():  # Otherwise another process has written the same export.
            raise


def _load_entry(export_path: Path) -> Predictor | None:
    """None if the entry is missing. A corrupt one is removed."""
    if not os.path.exists(export_path):
        return None
    descriptor = os.open(export_path.parents[1], os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        predictor = load_predictor(export_path, {})
    except InputError, OSError:
        os.close(descriptor)
        shutil.rmtree(export_path, ignore_errors=True)
        return None
    weakref.finalize(predictor, os.close, descriptor)
    with suppress(OSError):
        os.utime(descriptor)  # Eviction reads this time.
    return predictor


def _get_export_path(source: Path | str, overrides: JsonDict, precision: str) -> Path:
    files = list(PACKAGE_DIRECTORY.rglob("*.py"))
    if str(source).startswith(hub.PREFIX):
        source = hub.pin_revision(str(source))
    elif hub.is_hub_model(source := Path(source).resolve()):
        files += filter(Path.is_file, source.iterdir())
    elif find_export(source):
        raise InputError(f"{source} is a float32 export, which cannot be converted to int8. Pass its run directory.")
    else:
        files += RunDirectory(source).list_model_files()
    file_states = [(path, (stat := path.stat()).st_size, stat.st_mtime_ns) for path in sorted(files)]
    request_hash = _compute_hash(source, sorted(overrides.items()), precision)
    files_hash = _compute_hash(tf.__version__, version("keras"), file_states)
    return get_cache_directory() / "graphs" / f"{request_hash}-{files_hash}" / get_model_name(source) / "1"


def _compute_hash(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:16]


def _evict_entries(new_entry: Path) -> None:
    """Removes the other entries of the same request, and the least recently used ones above the size limit."""
    request_hash = new_entry.name.partition("-")[0]
    entries = [path for path in new_entry.parent.glob("*/") if ENTRY_NAME.fullmatch(path.name) and path != new_entry]
    total_size = 0
    with suppress(FileNotFoundError):  # Another process may be evicting too.
        for entry in sorted(entries, key=lambda path: path.stat().st_mtime, reverse=True):
            is_stale = entry.name.startswith(request_hash)
            total_size += 0 if is_stale else sum(path.stat().st_size for path in list_visible_files(entry))
            if is_stale or total_size > MAX_CACHE_BYTES:
                _remove_unused_entry(entry)


def _remove_unused_entry(entry: Path) -> None:
    descriptor = os.open(entry, os.O_RDONLY)
    with suppress(OSError):
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        shutil.rmtree(entry)
    os.close(descriptor)
