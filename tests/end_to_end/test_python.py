"""`training.train` and `training.evaluate`."""

import os
import random
import signal
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest

import training
import zoo
from training.core.registry import read_dataset
from training.recipes import load_data_recipe

PAIRS = [(f"{number} + 1", f"{number + 1}") for number in range(30)]


def get_global_state():
    return {
        "python_random": random.getstate(),
        "numpy_random": np.random.get_state()[1].tolist(),
        "environment": dict(os.environ),
        "dtype_policy": keras.config.dtype_policy().name,
        "interrupt_handler": signal.getsignal(signal.SIGINT),
        "working_directory": os.listdir(),
    }


def test_in_memory_training_in_worker_thread_preserves_global_state(tmp_path, monkeypatch):
    monkeypatch.setattr("training.tasks.translate.task.SAMPLE_COUNT", 0)
    settings = {"steps": 2, "validate_steps": 2, "precision": "mixed_bfloat16", "copy_literals": False}
    sizes = {"width": 8, "layers": 1, "encoder_layers": 1}
    initial_state = get_global_state()
    with ThreadPoolExecutor() as pool:
        translator = pool.submit(training.train, "transformer", data=PAIRS, out=tmp_path, **settings, **sizes).result()
    reloaded = zoo.load(tmp_path)
    assert translator.best(["7 + 1"]) == reloaded.best(["7 + 1"])
    monkeypatch.setattr(zoo, "load", {tmp_path: reloaded}.get)  # This avoids tracing a third copy.
    assert training.evaluate(translator, PAIRS) == training.evaluate(tmp_path, data=PAIRS, split="test")
    assert get_global_state() == initial_state
    with pytest.raises(zoo.InputError, match="has no data path"):
        training.evaluate(translator)


@pytest.mark.parametrize(
    ("recipe", "row", "expected"),
    [
        ("deep-att", (["Tom", "ran"], ["B-ARG0", "B-V"]), {"source": "Tom ran", "target": "B-ARG0 B-V"}),
        ("show-attend-tell", (b"image", ["A dog."]), {"source": "train, example 1", "target": "A dog."}),
    ],
)
def test_read_dataset_accepts_examples_by_split(recipe, row, expected):
    assert read_dataset(load_data_recipe(recipe, {}), {"train": [row]}).make_summary()["first"] == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"data": [("just text",)]}, r"example 1: expected \(source, target\)"),
        ({"data": [("a", 1)]}, "must be strings"),
        ({"data": 7}, "a list of examples"),
        ({"data": []}, "contains no pairs"),
        ({"data": "missing.csv"}, "does not exist"),
        ({"data": PAIRS, "stpes": 1}, "Did you mean 'steps'"),
    ],
)
def test_train_rejects_invalid_arguments(arguments, message, tmp_path):
    with pytest.raises(zoo.InputError, match=message):
        training.train("transformer", out=tmp_path, **arguments)
