"""What `zoo train` writes to saved_models/, and how it handles failures."""

import io
import json
import resource
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from training import recipes
from training.engine import hardware, trainer
from training.runs.checkpoints import CheckpointManager
from training.tasks import caption
from zoo.config.parsing import load_recipe
from zoo.storage.files import list_versions
from zoo.storage.run_directory import RunDirectory

TINY_TAGGER = ["deep-att", "--set=layers=1", "--set=embedding=8", "--set=flag_embedding=4", "--set=heads=1"]


@pytest.fixture
def tagger_arguments(cli, tmp_path, monkeypatch):
    """Arguments of `zoo train` for unlearnable tags. The command's working directory is `tmp_path`."""
    monkeypatch.setattr(cli, "directory", tmp_path)
    monkeypatch.setattr("training.tasks.tagging.task.SAMPLE_COUNT", 0)
    lines = (f"{'w' * (index % 7 + 1)}{index} {'B-X' if index**2 % 5 == 1 else 'O'}\n\n" for index in range(60))
    (tmp_path / "tags.txt").write_text("".join(lines))
    return [*TINY_TAGGER, "--data=tags.txt"]


def test_only_finished_run_is_exported_once_to_matching_directory(cli, tagger_arguments, model_cache, tmp_path):
    export = tmp_path / "saved_models/X"
    command = ["train", *tagger_arguments, "--steps=2"]
    stopped = cli(*command, "--out=runs/X", "--minutes=0")
    assert "zoo export runs/X" in stopped.err
    assert "First example" in stopped.err
    assert "Training on the CPU" in stopped.err
    assert stopped.out.startswith("validation")
    assert not export.exists()
    assert "Exported to saved_models/X/1" in cli(*command, "--out=runs/X").err
    assert "has this model already" in cli(*command, "--out=runs/X").err
    assert "zoo export other/X --to saved_models/X-2" in cli(*command, "--out=other/X").err
    assert "contains another model" in cli("export", "other/X").err
    assert list_versions(export) == [export / "1"]


def test_early_stopped_run_counts_as_finished(cli, tagger_arguments, model_cache, tmp_path):
    options = ["--set=average_checkpoints=3", "--set=checkpoint_steps=10", "--set=learning_rate=0.1", "--out=X"]
    result = cli("train", *tagger_arguments, *options)
    assert "no improvement" in result.err
    assert "Exported to" in result.err
    assert result.out.startswith("test")
    run = RunDirectory(tmp_path / "X")
    history = CheckpointManager(run).history
    assert len(history) >= 5
    assert history[-1]["step"] < load_recipe(run).steps < 200
    assert "loss" in history[0]
    averaged_steps = CheckpointManager(run).metrics["validation"][-1]["averaged"]
    assert len(averaged_steps) == 3
    assert averaged_steps[-1] == history[-1]["step"]
    assert "Training on" not in cli("train", *tagger_arguments, *options).err


def test_fine_tuning_with_worse_validation_keeps_initial_weights(train_only, format_1_runs, read_weights, tmp_path):
    data = tmp_path / "a.csv"
    data.write_text("en,de,split\n1901-01-01,the first of January,dev\n1902-02-02,oh oh,train\n")
    options = ["--init", format_1_runs / "transformer", "--data", data, "--out", tmp_path / "run"]
    assert train_only("transformer", *options, "--set=learning_rate=0.3", "--steps=5", validate=True).status == 0
    best_weights = read_weights(RunDirectory(tmp_path / "run").find_best_checkpoint())
    initial_weights = read_weights(format_1_runs / "transformer")
    assert all((best_weights[key] == array).all() for key, array in initial_weights.items())


def test_run_resumes_after_recipe_changes_and_initial_model_is_deleted(
    train_only, format_1_runs, tmp_path, monkeypatch
):
    initial = shutil.copytree(format_1_runs / "srl", tmp_path / "initial")
    data = tmp_path / "a.txt"
    data.write_text("".join(f"0 Go {index} ||| B-V B-ARG1\n" for index in range(20)))
    assert "No recipe is specified" in train_only("--data", data).err
    run = RunDirectory(tmp_path / "run")
    options = ["--data", data, "--out", run.path, "--minutes=0"]
    assert train_only("--init", initial, *options).status == 0  # The recipe defaults to the initial model's.
    original_recipe = load_recipe(run)

    changed_recipe_file = tmp_path / "new.toml"
    changed_recipe_file.write_text(recipes.BUILT_IN["deep-att"].read_text().replace("4e-3", "1e-4"))
    monkeypatch.setitem(recipes.BUILT_IN, "deep-att", changed_recipe_file)
    shutil.rmtree(initial)
    assert "saved at step 2" in train_only("deep-att", "--init", initial, *options).err
    assert load_recipe(run) == original_recipe
    assert "another recipe" in train_only("deep-att-paper", "--init", initial, *options).err
    assert "started with --init" in train_only("deep-att", *options).err


def test_unwritable_export_directory_is_rejected_before_training(cli, tagger_arguments, tmp_path):
    (tmp_path / "saved_models").touch()
    result = cli("train", *tagger_arguments)
    assert result.status == 2
    assert "Cannot write to saved_models" in result.err
    assert not (tmp_path / "runs").exists()


def test_full_disk_is_reported_without_traceback(tagger_arguments, tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    command = [Path(sys.executable).with_name("zoo"), "train", *tagger_arguments, "--steps=1"]
    process = subprocess.run(
        command, cwd=tmp_path, preexec_fn=limit_file_size, capture_output=True, text=True, check=False
    )
    assert process.returncode == 2
    assert "Free disk space" in process.stderr
    assert "Traceback" not in process.stderr


def test_training_finishes_after_images_are_deleted(cli, caption_recipe, image_directory, tmp_path, monkeypatch):
    data = shutil.copytree(image_directory, tmp_path / "data")
    compute_learning_rate = trainer.compute_learning_rate

    def delete_images_at_step(recipe, step):
        shutil.rmtree(data, ignore_errors=True)
        return compute_learning_rate(recipe, step)

    monkeypatch.setattr(trainer, "compute_learning_rate", delete_images_at_step)
    monkeypatch.setattr("training.tasks.caption.task.SAMPLE_COUNT", 1)
    monkeypatch.setattr("training.runs.publishing.export_saved_model", lambda *_: None)  # An export reads no data.
    result = cli("train", caption_recipe, "--data", data, "--out", tmp_path / "run", "--steps=2")
    assert result.status == 0, result.err
    assert result.out.startswith("test")


def make_zip(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def test_flickr8k_trains_from_official_archive_layout(
    train_only, file_server, caption_recipe, image_directory, tmp_path, monkeypatch
):
    names = [f"{index}.jpg" for index in range(30)]
    text_files = {
        "Flickr8k.token.txt": "".join(f"{name}#0\tDogs are running .\n" for name in [*names, "7.jpg.1"]),
        "Flickr8k.lemma.token.txt": "".join(f"{name}#0\tdog be run .\n" for name in names),
        "Flickr_8k.trainImages.txt": "\n".join(names[:20]),
        "Flickr_8k.devImages.txt": "\n".join(names[20:24]),
        "Flickr_8k.testImages.txt": "\n".join(names[24:28]),
        "CrowdFlowerAnnotations.txt": "0.jpg\t1.jpg#2\t0.0\t0\t3\n",
        "ExpertAnnotations.txt": "0.jpg\t1.jpg#2\t1\t1\t1\n",
        "readme.txt": "Please cite.",
        "__MACOSX/._Flickr8k.token.txt": "\0",
    }
    images = {f"Flicker8k_Dataset/{path.stem}.jpg": path.read_bytes() for path in image_directory.glob("*.png")}
    file_server.files["Flickr8k_text.zip"] = make_zip(text_files)
    file_server.files["Flickr8k_Dataset.zip"] = make_zip(images)
    monkeypatch.setattr(caption, "FLICKR8K_URL", file_server.url)
    result = train_only(caption_recipe, "--data=flickr8k", "--out", tmp_path / "run", "--steps=1")
    assert result.status == 0, result.err
    assert "20 train, 4 validation, 4 test" in result.err
    assert "Dogs are running." in result.err
    assert json.loads((tmp_path / "run/run.json").read_text())["data"]["source"] == "flickr8k"


def test_describe_devices_warns_about_unusable_gpu(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: Tesla V100'")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert hardware.describe_devices()[1] is None  # CUDA_VISIBLE_DEVICES disables it explicitly.
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    assert "GPU that TensorFlow cannot use" in hardware.describe_devices()[1]
