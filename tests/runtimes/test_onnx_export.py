"""ONNX exports of each family and task, against the same model in TensorFlow."""

import fcntl
import gc
import os
import shutil
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import requests
import tensorflow as tf

import zoo
from tests.families.tiny_bart import write_bart
from tests.families.tiny_checkpoints import WIDTH, write_bert, write_t5, write_whisper
from tests.families.tiny_language_models import write_idefics3
from tests.families.tiny_modernbert import write_modernbert
from tests.server import harness
from zoo.presets import PRESETS
from zoo.runtimes import cache
from zoo.runtimes.onnx.export import export_onnx

write_classifier = partial(
    write_bert,
    head_modules={"pooler.dense": (WIDTH, WIDTH), "classifier": (3, WIDTH)},
    architectures=["BertForSequenceClassification"],
    id2label={"0": "neutral", "1": "entailment", "2": "contradiction"},
)
MODELS = {  # the function that writes a checkpoint, and the settings
    "bert classifier": (write_classifier, {}),
    "bert tagger": (write_bert, {}),
    "bert answerer": (
        partial(write_bert, head_modules={"qa_outputs": (2, WIDTH)}, architectures=["BertForQuestionAnswering"]),
        {"no_answer": False},
    ),
    "modernbert": (partial(write_modernbert, architectures=["ModernBertForSequenceClassification"]), {}),
    "t5": (partial(write_t5, is_flan=True), {"beam": 3, "max_length": 8, "beam_threshold": 1.0}),
    "bart": (write_bart, {}),
    "whisper": (write_whisper, {"window": 3, "max_length": 12}),
    "idefics3": (write_idefics3, {"instruction": "Go", "max_length": 3, "max_source_length": 60}),
}
SOURCES = ["A dog runs across a meadow.", "", "Two men in blue shirts are repairing an old bicycle on the street."]


def assert_signatures_match(exported, reference, **inputs):
    request = reference.live_pipeline.make_sample_request() | inputs
    for name, function in reference.signatures.items():
        arguments = {spec.name: tf.constant(request[spec.name]) for spec in function.input_signature}
        actual = exported.signatures[name](**arguments)
        expected = function(**arguments)
        assert actual.keys() == expected.keys()
        for key, tensor in expected.items():
            if tensor.dtype.is_floating:
                np.testing.assert_allclose(actual[key], tensor, rtol=1e-3, atol=1e-3, err_msg=key)
            else:
                np.testing.assert_array_equal(actual[key], tensor, err_msg=key)


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_float32_export_matches_tensorflow(name, tmp_path, monkeypatch):
    write_checkpoint, settings = MODELS[name]
    write_checkpoint(tmp_path)
    monkeypatch.setattr("zoo.tasks.classify.pipeline.MAX_ENCODER_TOKENS", 30)
    exported = zoo.load(export_onnx(zoo.load(tmp_path, **settings), tmp_path / "export", int8=False))
    reference = zoo.load(tmp_path, **settings)
    assert_signatures_match(exported, reference)
    if name == "bert tagger":  # The halves of a batch run concurrently.
        texts = ["the dog", "", "a cat saw the dog"]
        assert [result.text for result in exported(texts)] == [result.text for result in reference(texts)]
    if name == "bert classifier":  # A text of several windows, whose relevance is recomputed for each.
        assert_signatures_match(exported, reference, text=["the dog " * 20], second_text=["a cat"])


@pytest.fixture(scope="module")
def int8_export(cli):
    result = cli("export", "translate-en-de", "--format=onnx", "--int8", "--no-scores")
    assert result.out == "onnx_models/translate-en-de/1\n", result.err
    return cli.directory / result.out.strip()


def test_int8_translation_is_correct_and_independent_of_its_batch(int8_export):
    translator = zoo.load(int8_export, int8=True)
    results = translator(SOURCES)
    assert [result.text for result in results[:2]] == ["Ein Hund rennt über eine Wiese.", ""]
    assert results[0].attention.sum(axis=1) == pytest.approx(1, abs=1e-4)
    for source, result in zip(SOURCES, results, strict=True):
        [row] = translator.best([source])
        assert (row["translation"], row["score"]) == (result.text, pytest.approx(result.score, abs=1e-3))


def test_manual_example_runs_without_tensorflow(int8_export, read_example, cli):
    code = f"import sys\nsys.modules['tensorflow'] = None\n{read_example('onnx.md', after='## Without TensorFlow')}"
    options = {"cwd": cli.directory, "capture_output": True, "encoding": "utf-8", "check": False}
    result = subprocess.run([sys.executable, "-X", "utf8", "-c", code], **options)
    assert result.stdout == "Ein Hund rennt über eine Wiese.\n", result.stderr


def test_embedded_server_serves_int8_export(int8_export):
    with harness.run_server(int8_export.parent) as server:
        response = requests.post(f"{server.url}/v1/models/translate-en-de:predict", json={"instances": SOURCES[:1]})
    assert response.json()["predictions"][0]["translation"] == "Ein Hund rennt über eine Wiese."


def test_truncated_weights_are_rejected(int8_export, tmp_path):
    copy = shutil.copytree(int8_export, tmp_path / "1")
    os.truncate(copy / "weights.bin", 1000)
    with pytest.raises(zoo.InputError, match=r"weights\.bin is missing or corrupt"):
        zoo.load(copy)


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["export", "translate-en-de", "--int8"], "Add --format onnx"),
        (["export", "translate-en-de", "--format=onnx", "--data=multi30k"], "--data applies only"),
        (["translate", "--int8", "--n-best=2"], "--n-best is not available"),
        (["translate", "--set=int8=no"], "Pass --int8"),
        (["serve", "--int8"], "saved_models"),
        (["serve", "onnx_models", "--engine=tf-serving"], "cannot run the ONNX exports"),
        (["serve", "translate-en-de", "--int8", "--engine=tf-serving"], "requires the embedded server"),
    ],
)
def test_invalid_options_are_rejected(cli, int8_export, arguments, expected_message, monkeypatch):
    monkeypatch.setattr("zoo.server.endpoints.Endpoints.check_ports", lambda _: None)
    result = cli(*arguments)
    assert (result.status, expected_message in result.err) == (2, True), result.err


@pytest.mark.slow
def test_int8_export_prints_both_scores(cli, tmp_path):
    data_file = tmp_path / "pairs.tsv"
    data_file.write_text("en\tde\nA dog runs across a meadow.\tEin Hund rennt über eine Wiese.\n", encoding="utf-8")
    result = cli("export", "translate-en-de", "--format=onnx", "--int8", "--to", tmp_path / "out", "--data", data_file)
    assert [line.split()[:4] for line in result.out.splitlines()[1:]] == [
        [precision, "validation", "bleu", "100.00"] for precision in ("float32", "int8")
    ]


@pytest.mark.slow
def test_int8_cache_is_reused_until_the_model_changes(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("ZOO_CACHE", str(tmp_path / "cache"))
    run_directory = shutil.copytree(PRESETS["srl-ewt"], tmp_path / "run")

    def label_and_find_weights():
        result = cli("label", "--int8", "--model", run_directory, stdin=b"Tom *chased* the cat.")
        assert result.out == "[ARG0 Tom] [V chased] [ARG1 the cat] .\n", result.err
        [path] = (tmp_path / "cache").rglob("weights.bin")
        return path, path.stat().st_mtime_ns

    first = label_and_find_weights()
    (run_directory / "results.csv").touch()
    assert label_and_find_weights() == first
    assert zoo.load(run_directory, int8=True).data_record["source"] == "propbank-ewt"
    gc.collect()  # This releases the entry's lock.
    (run_directory / "recipe.toml").touch()
    assert label_and_find_weights()[0] != first[0]


def test_cache_evicts_only_its_own_unlocked_entries(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MAX_CACHE_BYTES", 250)
    _, locked, oldest, _, stale, _ = entries = [
        tmp_path / "figures",
        *(tmp_path / f"{digit * 16}-{'0' * 16}" for digit in "12345"),
    ]
    for time, entry in enumerate(entries):
        entry.mkdir()
        (entry / "weights").write_bytes(bytes(100))
        os.utime(entry, (time, time))
    descriptor = os.open(locked, os.O_RDONLY)
    fcntl.flock(descriptor, fcntl.LOCK_SH)
    cache._evict_entries(stale.with_name(f"{'4' * 16}-{'1' * 16}"))
    os.close(descriptor)
    assert set(entries) - set(tmp_path.iterdir()) == {oldest, stale}
