import json
import socket

import numpy as np
import pytest

from training.runs.checkpoints import CheckpointManager
from zoo.storage.run_directory import RunDirectory

STEP_COUNT = 60
SETTINGS = [
    "layers=1",
    "dropout=0",
    "word_dropout=0",
    "checkpoint_steps=2",
    "learning_rate=1e-3",
    "batch_tokens=200",
    "validate_steps=60",
]
COMMAND = [
    "train",
    "deep-att",
    "--steps",
    STEP_COUNT,
    "--precision=float32",
    *(f"--set={setting}" for setting in SETTINGS),
]


@pytest.fixture
def start_workers(spawn_zoo, tmp_path):
    def spawn_pair(*worker_arguments):
        """`worker_arguments` are passed only to the worker that is not the chief."""
        with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
            cluster = {"worker": [f"127.0.0.1:{listener.getsockname()[1]}" for listener in (first, second)]}
        configs = [json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}}) for index in (0, 1)]
        command = [*COMMAND, "--out", tmp_path / "two"]
        return [spawn_zoo(*command, TF_CONFIG=configs[0]), spawn_zoo(*command, *worker_arguments, TF_CONFIG=configs[1])]

    return spawn_pair


@pytest.mark.slow
def test_two_workers_resume_after_signals_and_match_single_process(
    start_workers, wait_until, read_checkpoint, run_graph_session, train_only, tmp_path
):
    run = RunDirectory(tmp_path / "two")
    chief, other = start_workers()
    wait_until(run.metrics_file.exists, chief)
    other.terminate()
    for worker in (chief, other):
        assert "Stopped and saved" in worker.communicate(timeout=120)[1]
        assert worker.returncode == 143

    saved_step = CheckpointManager(run).step
    chief, other = start_workers()
    wait_until(lambda: CheckpointManager(run).step > saved_step, chief)
    other.kill()
    assert "Another worker has stopped" in chief.communicate(timeout=120)[1]
    assert chief.returncode == 2

    saved_step = CheckpointManager(run).step
    chief, other = start_workers()
    wait_until(lambda: CheckpointManager(run).step > saved_step, chief)
    chief.kill()
    other.communicate(timeout=120)
    assert other.returncode != 0
    assert not (tmp_path / "saved_models").exists()

    workers = start_workers()
    (chief_stdout, chief_stderr), (other_stdout, other_stderr) = (worker.communicate(timeout=240) for worker in workers)
    assert [worker.returncode for worker in workers] == [0, 0], chief_stderr + other_stderr
    assert "Resuming" in chief_stderr
    assert "Resuming" in other_stderr
    assert "f1" in chief_stdout
    assert not other_stdout
    assert len(list((tmp_path / "two/logs").iterdir())) == 4  # Only the chief writes one, at each start.
    [export] = (tmp_path / "saved_models/two").iterdir()
    assert run_graph_session(export)["serving_default"]["length"] == [2, 0, 6]

    assert train_only(*COMMAND[1:], "--out", tmp_path / "one").status == 0
    actual = read_checkpoint(tmp_path / "two")
    for name, array in read_checkpoint(tmp_path / "one").items():
        assert np.linalg.norm(actual[name] - array) <= 1e-3 * np.linalg.norm(array), name


@pytest.mark.slow
def test_workers_with_different_device_tokens_are_rejected(start_workers):
    for worker in start_workers("--set=device_tokens=50"):
        assert "The workers' settings" in worker.communicate(timeout=120)[1]
        assert worker.returncode == 2


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("{cluster}", "must be JSON"),
        (
            '{"cluster": {"worker": ["localhost:1"]}, "task": {"type": "worker", "index": 3}}',
            "task.type and task.index",
        ),
        (
            '{"cluster": {"worker": ["localhost:1"], "ps": ["localhost:2"]}, "task": {"type": "ps", "index": 0}}',
            "the job 'ps'",
        ),
    ],
)
def test_invalid_tf_config_is_rejected(config, message, cli, monkeypatch):
    monkeypatch.setenv("TF_CONFIG", config)
    result = cli("train", "deep-att")
    assert result.status == 2
    assert message in result.err
