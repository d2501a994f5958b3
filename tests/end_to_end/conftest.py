import copy
import functools
import json
import os
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import h5py
import pytest

import zoo
from training.runs.checkpoints import CheckpointManager
from training.tasks.caption import scenes
from zoo.storage.run_directory import RunDirectory

TESTS_DIRECTORY = Path(__file__).parents[1]
TIMEOUT_SECONDS = 120


def set_sample_count(patch, sample_count):
    for task in ("caption", "classify", "tagging", "transcribe", "translate"):
        patch.setattr(f"training.tasks.{task}.task.SAMPLE_COUNT", sample_count)


@pytest.fixture(scope="session")
def image_directory(tmp_path_factory):
    """30 captioned images, without splits."""
    directory = tmp_path_factory.mktemp("data") / "my images"
    directory.mkdir()
    rows = ["image;caption"]
    for index in range(30):
        scene = scenes.make_scene("train", index)
        scenes.draw_scene(scene).resize((80, 48)).save(directory / f"{index}.png")
        rows.append(f"{index}.png;{scenes.describe_scene(scene).replace('green', 'grün').replace('red', '红')}")
    (directory / "captions.csv").write_text("\n".join(rows), encoding="utf-8")
    return directory


@pytest.fixture(scope="session")
def caption_recipe(tmp_path_factory):
    """A tiny captioner with dropout and sampling, so that its weights depend on the random state."""
    path = tmp_path_factory.mktemp("recipes") / "tiny.toml"
    path.write_text(
        """
        extends = "show-attend-tell-hard"
        steps = 30
        batch_tokens = 40
        learning_rate = 0.02
        validate_steps = 100
        model = { units = 16, embedding = 8, attention_units = 8 }
        images = { backbone = "small-cnn", size = 16 }
        search = { max_length = 24 }
        """
    )
    return path


@pytest.fixture(scope="session")
def format_1_runs(tmp_path_factory):
    """Tiny run directories that the first release wrote, with their outputs. Never regenerate them."""
    directory = tmp_path_factory.mktemp("format-1-runs")
    with zipfile.ZipFile(TESTS_DIRECTORY / "stored/format-1.zip") as archive:
        archive.extractall(directory)
    return directory


@pytest.fixture(scope="module")
def model_cache():
    """Memoizes `zoo.load` by path, so that a module's tests and commands trace each signature once.

    Each call returns a shallow copy. A call with settings bypasses the cache.
    """
    load_uncached = zoo.load
    load_cached = functools.cache(load_uncached)

    def load_model(path, **settings):
        return load_uncached(path, **settings) if settings else copy.copy(load_cached(Path(path).resolve()))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(zoo, "load", load_model)
        yield
    load_cached.cache_clear()


@pytest.fixture(scope="module")
def train_and_export(cli, model_cache):
    """Runs all of `zoo train`, which must succeed. It plots only `sample_count` validation samples."""

    def run_command(*arguments, sample_count=1):
        with pytest.MonkeyPatch.context() as patch:
            set_sample_count(patch, sample_count)
            result = cli("train", *arguments)
        assert result.status == 0, result.err
        return result

    return run_command


@pytest.fixture(scope="session")
def train_only(cli):
    """Runs `zoo train` without plots, test scores, export and, by default, validation. Each traces a graph."""

    def run_command(*arguments, validate=False):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("training.runs.train._finalize_run", lambda *_: None)
            patch.setattr("training.runs.summaries.Summaries.write_samples", lambda *_: None)
            set_sample_count(patch, 0)
            if not validate:
                patch.setattr("training.runs.recorder.Recorder._run_validation", lambda *_: None)
            return cli("train", *arguments)

    return run_command


@pytest.fixture(scope="session")
def run_graph_session(tmp_path_factory):
    """Runs an export's warm-up requests as TF Serving would, in one shared process that cannot import this project."""
    log_path = tmp_path_factory.mktemp("graph-session") / "stderr.log"
    command = [sys.executable, TESTS_DIRECTORY / "graph_session.py", "-"]
    with (
        log_path.open("w") as log,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, text=True) as process,
    ):

        def run_requests(export):
            print(export, file=process.stdin, flush=True)
            response = process.stdout.readline()
            assert response, log_path.read_text()
            return json.loads(response)

        yield run_requests


@pytest.fixture(scope="session")
def read_checkpoint():
    """Reads every array, including the optimizer's, of a weights file or of a run directory's latest checkpoint."""

    def read_arrays(path):
        if path.is_dir():
            run = RunDirectory(path)
            path = run.get_checkpoint_path(CheckpointManager(run).step)
        keys = []
        with h5py.File(path) as file:
            file.visit(keys.append)
            return {key: file[key][()] for key in keys if isinstance(file[key], h5py.Dataset)}

    return read_arrays


@pytest.fixture(scope="session")
def read_weights(read_checkpoint):
    """Like `read_checkpoint`, without the optimizer's state."""
    return lambda path: {key: array for key, array in read_checkpoint(path).items() if not key.startswith("optimizer")}


@pytest.fixture
def spawn_zoo(tmp_path):
    """Starts `zoo` in a subprocess. Keyword arguments are environment variables."""
    processes = []

    def start_process(*arguments, **environment):
        command = [Path(sys.executable).with_name("zoo"), *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
        processes.append(subprocess.Popen(command, cwd=tmp_path, env=os.environ | environment, **pipes))
        return processes[-1]

    yield start_process
    for process in processes:
        process.terminate()
        process.communicate(timeout=60)


@pytest.fixture(scope="session")
def wait_until():
    """Returns the first truthy value of `condition`. Fails on a timeout, or if `process` exits."""

    def poll_condition(condition, process):
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not (value := condition()):
            assert process.poll() is None, process.communicate()[1]
            assert time.monotonic() < deadline
            time.sleep(0.02)
        return value

    return poll_condition
