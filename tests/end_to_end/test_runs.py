import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
from filelock import FileLock

import training
from training.engine import trainer
from training.runs.checkpoints import CheckpointManager
from zoo.config.parsing import load_recipe
from zoo.storage.run_directory import RunDirectory


@pytest.fixture(scope="module")
def train_captioner(train_only, caption_recipe, image_directory):
    def run_command(output_directory, *arguments, data=image_directory, recipe=caption_recipe, validate=False):
        return train_only(recipe, "--data", data, "--out", output_directory, *arguments, validate=validate)

    return run_command


@pytest.fixture(scope="module")
def uninterrupted_run(train_captioner, tmp_path_factory):
    directory = tmp_path_factory.mktemp("uninterrupted")
    assert train_captioner(directory, validate=True).status == 0
    return directory


def patch_schedule(monkeypatch, target_step, callback):
    """Calls `callback` at `target_step`. If it returns a value, that replaces the learning rate."""
    compute_learning_rate = trainer.compute_learning_rate

    def compute_patched_rate(recipe, step):
        rate = callback() if step == target_step else None
        return compute_learning_rate(recipe, step) if rate is None else rate

    monkeypatch.setattr(trainer, "compute_learning_rate", compute_patched_rate)


def read_visible_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("[!.]*") if path.is_file()}


@pytest.mark.slow
def test_run_resumed_after_timeout_and_signals_matches_uninterrupted_run(
    train_captioner,
    uninterrupted_run,
    read_checkpoint,
    spawn_zoo,
    wait_until,
    caption_recipe,
    image_directory,
    tmp_path,
    monkeypatch,
):
    run = tmp_path / "run"
    checkpoint_option = "--set=checkpoint_steps=1"
    assert "Stopped and saved at step 1." in train_captioner(run, checkpoint_option, "--minutes", 0).err
    patch_schedule(monkeypatch, 3, lambda: signal.raise_signal(signal.SIGINT))
    patch_schedule(monkeypatch, 6, lambda: signal.raise_signal(signal.SIGTERM))
    assert train_captioner(run, checkpoint_option).status == 130
    terminated = train_captioner(run, checkpoint_option)
    assert terminated.status == 143
    assert "from step 4 of 30" in terminated.err
    assert "saved at step 7" in terminated.err

    process = spawn_zoo("train", caption_recipe, "--data", image_directory, "--out", run, checkpoint_option)
    wait_until(lambda: CheckpointManager(RunDirectory(run)).step > 9, process)
    process.kill()
    assert process.wait() == -signal.SIGKILL
    assert train_captioner(run, checkpoint_option).status == 0
    actual = read_checkpoint(run)
    expected = read_checkpoint(uninterrupted_run)
    assert any(key.startswith("optimizer") for key in expected)
    for key, array in expected.items():
        np.testing.assert_array_equal(actual[key], array, err_msg=key)


def test_resume_rejects_conflicts_without_modifying_run(train_captioner, uninterrupted_run, image_directory, tmp_path):
    run = shutil.copytree(uninterrupted_run, tmp_path / "run")
    other_data = shutil.copytree(image_directory, tmp_path / "other")
    shutil.copy(other_data / "1.png", other_data / "0.png")
    original_files = read_visible_files(run)
    results_by_message = {
        "seed = 0 (not 5)": train_captioner(run, "--seed", 5),
        "steps = 30 (not 5)": train_captioner(run, "--steps", 5),
        "different data": train_captioner(run, data=other_data),
        "not a run directory": train_captioner(other_data),
        "not start from": train_captioner(run, "--init", uninterrupted_run),
    }
    with FileLock(run / ".lock"):
        results_by_message["Another process"] = train_captioner(run)
    for message, result in results_by_message.items():
        assert result.status == 2
        assert message in result.err
    assert f"pass {run}/recipe.toml as the recipe" in results_by_message["seed = 0 (not 5)"].err
    assert read_visible_files(run) == original_files


def test_resume_accepts_more_steps_and_new_device_tokens(train_captioner, uninterrupted_run, tmp_path):
    run = RunDirectory(shutil.copytree(uninterrupted_run, tmp_path / "run"))
    assert train_captioner(run.path, "--steps", 32, "--set=device_tokens=40", recipe=run.recipe_file).status == 0
    assert CheckpointManager(run).step == 32
    assert load_recipe(run).device_tokens == 40


def test_nan_stops_run_and_keeps_last_finite_checkpoint(train_captioner, read_checkpoint, tmp_path, monkeypatch):
    patch_schedule(monkeypatch, 3, lambda: float("nan"))
    result = train_captioner(tmp_path, "--set", "checkpoint_steps=2")
    assert result.status == 2
    assert "NaN at step 4" in result.err
    assert "step 2 is kept" in result.err
    assert all(np.isfinite(array).all() for array in read_checkpoint(tmp_path).values())


def test_best_checkpoint_is_kept_after_worse_score_and_full_disk(tmp_path, monkeypatch):
    run = RunDirectory(tmp_path)
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    for step, score in [(1, 0.2), (2, 0.9), (3, 0.5), (4, 0.4)]:
        checkpoints = CheckpointManager(run, "cider")
        checkpoints.record_validation(step, {"cider": score})
        checkpoints.save_checkpoint(model, step, seconds=1)
        checkpoints.prune_checkpoints()

    def simulate_full_disk(path, _):
        path.write_text("partial")
        raise OSError("No space left on device")

    monkeypatch.setattr(Path, "write_bytes", simulate_full_disk)
    with pytest.raises(OSError, match="No space"):
        CheckpointManager(run).save_checkpoint(model, 5, seconds=1)
    assert run.find_best_checkpoint() == run.get_checkpoint_path(2)
    assert CheckpointManager(run).step == 4
    assert set((tmp_path / "checkpoints").iterdir()) == {run.get_checkpoint_path(2), run.get_checkpoint_path(4)}


def test_checkpoint_average_is_scored_once_and_selected_if_best(
    caption_recipe, image_directory, read_checkpoint, tmp_path, monkeypatch
):
    scores = iter([0.1, 0.2, 0.3])  # for the last step, the average and the test split
    monkeypatch.setattr("training.tasks.caption.task.CaptionTask.compute_scores", lambda *_: {"cider": next(scores)})
    monkeypatch.setattr("training.tasks.caption.task.CaptionTask.make_samples", lambda *_: [])
    for _ in range(2):
        training.train(caption_recipe, image_directory, tmp_path, average_checkpoints=3, checkpoint_steps=8)
    run = RunDirectory(tmp_path)
    checkpoints = [read_checkpoint(run.get_checkpoint_path(step)) for step in (16, 24, 30)]
    for key, array in read_checkpoint(run.find_best_checkpoint()).items():
        expected = np.mean([checkpoint[key] for checkpoint in checkpoints], axis=0)
        np.testing.assert_allclose(array, expected, atol=1e-5, err_msg=key)
    assert not run.get_checkpoint_path(8).exists()


def test_run_with_newer_format_is_not_resumed_or_overwritten(train_captioner, tmp_path):
    (tmp_path / "run.json").write_text('{"format": 99}')
    result = train_captioner(tmp_path)
    assert result.status == 2
    assert "Upgrade attention-zoo" in result.err
    assert (tmp_path / "run.json").read_text() == '{"format": 99}'


@pytest.mark.slow
def test_replicas_accumulation_and_float16_match_single_device_update():
    # Logical devices must be configured before TensorFlow initializes, so this needs a subprocess.
    script = Path(__file__).with_name("one_update.py")
    process = subprocess.run([sys.executable, script], capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stderr
    errors = json.loads(process.stdout)
    assert errors.pop("float16 micro-batches on 2 replicas") < 0.02
    assert errors.pop("float16 with muon on 2 replicas") < 0.02
    assert len(errors) == 4
    assert max(errors.values()) < 1e-4, errors
