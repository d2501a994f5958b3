"""Running an ONNX export's graphs, which its TensorFlow graph calls through `PyFunc` ops."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from zoo.common.errors import InputError
from zoo.common.types import JsonDict
from zoo.primitives.tensorflow_internals import register_callback

WEIGHTS_FILE = "weights.bin"
FATAL_LOG_LEVEL = 4
PROVIDERS = ["CPUExecutionProvider"]
WORKER_COUNT = 2

_active_jobs: set[object] = set()  # the running calls of all graphs, and of `map_concurrently`


class LazySession:
    """The callback for one graph. It loads the graph on its first call, since most uses need only one of several.

    A call that runs alone uses every core. Concurrent calls use a second session with half of them, which on two
    cores is up to 1.4 times as fast as sharing one thread pool.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._sessions: dict[int, Any] = {}  # by thread count
        self._lock = threading.Lock()

    def __call__(self, *inputs: np.ndarray) -> list[np.ndarray]:
        core_count = os.process_cpu_count() or 1
        thread_count = max(core_count // WORKER_COUNT, 1) if _active_jobs else core_count
        with _register_job():
            session = self._get_session(thread_count)
            names = (argument.name for argument in session.get_inputs())
            return list(session.run(None, dict(zip(names, inputs, strict=True))))

    def _get_session(self, thread_count: int) -> Any:
        import onnxruntime  # Deferred, because only ONNX exports need it.

        with self._lock:
            if thread_count not in self._sessions:
                options = onnxruntime.SessionOptions()
                options.log_severity_level = FATAL_LOG_LEVEL
                options.intra_op_num_threads = thread_count
                options.add_session_config_entry("session.force_spinning_stop", "1")  # after each call
                self._sessions[thread_count] = onnxruntime.InferenceSession(self.path, options, PROVIDERS)
            return self._sessions[thread_count]


@contextmanager
def _register_job() -> Iterator[None]:
    job = object()
    _active_jobs.add(job)
    try:
        yield
    finally:
        _active_jobs.remove(job)


def map_concurrently[T, R](function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """`map` on `WORKER_COUNT` threads, between which ONNX Runtime divides the cores from the first call."""
    if len(items) < 2:  # Starting a thread would add 20% to the latency of a single sentence.
        return list(map(function, items))
    with _register_job(), ThreadPoolExecutor(WORKER_COUNT) as pool:
        return list(pool.map(function, items))


def get_callback_token(export_id: str, graph_name: str) -> str:
    return f"{export_id}/{graph_name}"


def register_sessions(directory: Path, record: JsonDict) -> list[LazySession]:
    """The callbacks of the export whose record has this `onnx` entry. They are registered while they are referenced."""
    sessions = []
    for name, size in record["file_sizes"].items():
        path = directory / name
        if not path.is_file() or path.stat().st_size != size:
            raise InputError(f"{path} is missing or corrupt. Export the model again.")
        if path.suffix == ".onnx":
            session = register_callback(get_callback_token(record["id"], path.stem), LazySession(path))
            session.path = path.resolve()  # An earlier copy of the same export may have moved.
            sessions.append(session)
    return sessions
