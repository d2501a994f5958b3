import gc
import http.server
import io
import os
import re
import sys
import threading
import zlib
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple
from unittest import mock

import pytest
from hypothesis import settings

from training.engine.hardware import start_tensorflow

USES_TENSORFLOW = os.environ.get("KERAS_BACKEND") != "jax"
# Tiny models compile for longer than they run.
FAST_COMPILE_FLAGS = "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true"

os.environ["CUDA_VISIBLE_DEVICES"] = "-1"  # Results on a GPU are not bitwise reproducible.
if USES_TENSORFLOW:
    start_tensorflow()  # As in the command, so that runs in this process and in a subprocess are bitwise equal.
    os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} {FAST_COMPILE_FLAGS}"
import keras  # noqa: E402

settings.register_profile("quick", max_examples=20, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


def pytest_collection_modifyitems(items):
    """Starts the slowest module first, so that both workers finish together."""
    items.sort(key=lambda item: item.path.name != "test_presets.py")


def pytest_sessionfinish():
    gc.freeze()  # pytest's final collections would scan every traced graph.


@pytest.fixture(scope="session", autouse=True)
def _isolate_directories(tmp_path_factory):
    with mock.patch.dict(os.environ, {name: str(tmp_path_factory.mktemp(name)) for name in ("ZOO_DATA", "ZOO_CACHE")}):
        yield


@pytest.fixture(scope="session", autouse=True)
def run_warm_up():
    """The original `run_warm_up`. It takes seconds, so it is mocked for the exports in this process."""
    if not USES_TENSORFLOW:
        yield None
        return
    from zoo.runtimes import self_check

    original = self_check.run_warm_up
    with mock.patch.object(self_check, "run_warm_up"):
        yield original


@pytest.fixture(scope="session", autouse=True)
def load_traced_run():
    """The original `load_traced_run`. Writing a model's graphs takes seconds, so commands in this process skip it."""
    if not USES_TENSORFLOW:
        yield None
        return
    import zoo
    from zoo.runtimes import cache

    original = cache.load_traced_run
    with mock.patch.object(cache, "load_traced_run", lambda run_directory: zoo.load(run_directory)):
        yield original


@pytest.fixture(scope="module", autouse=True)
def _configure_grappler(request):
    """Disables graph optimization, which is over half of a first call, unless the module or a slow test requires it."""
    if USES_TENSORFLOW:
        import tensorflow as tf

        has_slow_tests = any(item.get_closest_marker("slow") for item in request.session.items)
        is_enabled = has_slow_tests or request.node.get_closest_marker("grappler") is not None
        tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": not is_enabled})


@pytest.fixture(autouse=True)
def _set_seed(monkeypatch):
    if USES_TENSORFLOW:  # No model uses TensorFlow's global seed, and setting it clears the cache of compiled graphs.
        monkeypatch.setattr("tensorflow.random.set_seed", lambda _: None)
    keras.utils.set_random_seed(0)


@pytest.fixture
def set_dtype_policy():
    """Sets Keras's dtype policy for one test."""
    yield keras.config.set_dtype_policy
    keras.config.set_dtype_policy("float32")


@pytest.fixture(scope="session")
def read_example():
    """Returns the first code block on a page of the docs, or the first after a heading."""

    def read_code_block(page, language="python", after=""):
        text = (Path(__file__).parents[1] / "docs" / page).read_text(encoding="utf-8")
        return re.search(f"{after}.*?```{language}\n(.*?)```", text, re.DOTALL)[1]

    return read_code_block


@pytest.fixture
def file_server(tmp_path, monkeypatch):
    """Serves `files` on loopback. Each entry of `failures`, an HTTP status or "truncate", fails one request."""
    state = SimpleNamespace(files={}, failures=[], request_headers=[])

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            state.request_headers.append(self.headers)
            failure = state.failures.pop(0) if state.failures else None
            content = state.files.get(self.path[1:])
            if isinstance(failure, int) or content is None:
                return self.send_error(failure or 404)
            etag = f'"{zlib.crc32(content)}"'
            start = int(self.headers["Range"][6:-1]) if self.headers["If-Range"] == etag else 0
            self.send_response(206 if start else 200)
            self.send_header("ETag", etag)
            self.send_header("Content-Length", len(content) - start)
            self.end_headers()
            return self.wfile.write(content[start : start + 40_000 if failure else None])

        def log_message(self, *_):
            pass

    monkeypatch.setenv("ZOO_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setattr("training.data.downloads.RETRY_DELAYS", [0] * 5)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        state.url = f"http://127.0.0.1:{server.server_port}/"
        yield state
        server.shutdown()


class CommandResult(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture(scope="session")
def cli(tmp_path_factory):
    """Runs `zoo` in this process, to import TensorFlow only once."""
    from training.cli import main

    def run_command(*arguments, stdin=b""):
        stdout = io.TextIOWrapper(io.BytesIO(), "ascii")  # No command may depend on the locale.
        stderr = io.StringIO()
        with (
            mock.patch.multiple(sys, argv=["zoo", *map(str, arguments)], stdin=io.TextIOWrapper(io.BytesIO(stdin))),
            chdir(run_command.directory),
            redirect_stdout(stdout),
            redirect_stderr(stderr),
            pytest.raises(SystemExit) as exit_info,
        ):
            main()
        output = stdout.detach().getvalue().decode(errors="surrogateescape")
        return CommandResult(exit_info.value.code or 0, output, stderr.getvalue())

    run_command.directory = tmp_path_factory.mktemp("cli")
    return run_command
