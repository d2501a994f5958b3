import json
import pickle
import shutil
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import zoo

TRANSITIVE_TAGS = ["B-ARG0", "I-ARG0", "B-V", "B-ARG1", "I-ARG1", "O"]
OVERSIZED_TEXT = "a" * 1_000_001


@pytest.fixture(scope="module")
def export(cli, train_and_export):
    train_and_export("deep-att", "--set=validate_steps=1000", "--set=max_source_length=40", "--set=heads=2")
    return cli.directory / "saved_models/deep-att-clauses"


def test_label_prints_one_line_per_input_line(cli, export):
    stdin = "The dog *chased* a cat.\n\nA fox said that the child was helped by a robot.\n" + "dog " * 41
    result = cli("label", "--model", export, stdin=stdin.encode())
    assert result.out.splitlines() == [
        "[ARG0 The dog] [V chased] [ARG1 a cat] .",
        "",
        "[ARG0 A fox] [V said] [ARG1 that the child was helped by a robot] .\t"
        "A fox said that [ARG1 the child] was [V helped] [ARG0 by a robot] .",
        "",
    ]
    assert result.status == 2
    assert "line 4" in result.err
    assert "limit of 40 words" in result.err


def test_label_tags_unknown_word_and_writes_json_and_png(cli, export, tmp_path):
    options = ["--json", "--attention", tmp_path / "a.png"]
    row = json.loads(cli("label", "--model", export, *options, stdin=b"The zebra *chased* a cat.").out)
    assert set(row) == {"words", "length", "frames"}
    assert [frame["tags"] for frame in row["frames"]] == [TRANSITIVE_TAGS]
    assert row["length"] == 6
    assert Image.open(tmp_path / "a.png").width > 300


def test_evaluate_scores_spans_roles_and_predicates(cli, export):
    scores = json.loads(cli("evaluate", export, "--json").out)
    assert min(scores["f1"], scores["predicate_f1"], scores["roles"]["ARGM-TMP"]["f1"]) > 95


def test_export_runs_in_graph_session(run_graph_session, export):
    responses = run_graph_session(export / "1")
    assert responses["attend"]["tags"] == responses["serving_default"]["tags"]
    assert responses["attend"]["tags"][1:] == [[""] * 6, TRANSITIVE_TAGS]
    assert responses["find_predicates"]["is_predicate"][2] == [False, False, True, False, False, False]
    row_sums = np.sum(responses["attend"]["attention"], axis=-1)
    np.testing.assert_allclose(row_sums[:, -1, -1], np.arange(6) < np.array([[2], [0], [6]]), atol=1e-5)


def test_warm_up_rejects_corrupt_export(export, run_warm_up, tmp_path):
    corrupt_export = shutil.copytree(export / "1", tmp_path / "1")
    (corrupt_export / "variables/variables.data-00000-of-00001").write_bytes(b"")
    with pytest.raises(zoo.InputError, match="failed its warm-up requests"):
        run_warm_up(corrupt_export)


def test_saved_model_docs_example_runs(read_example, export, monkeypatch, capsys):
    monkeypatch.chdir(export.parents[1])
    exec(read_example("serving.md", after="## The SavedModel"), {})
    assert "b'B-ARG0' b'I-ARG0' b'B-V' b'B-ARG1' b'I-ARG1' b'O'" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("sentence", "predicate", "message"),
    [
        pytest.param("a b", -1, "out of range", id="negative predicate"),
        pytest.param("a b", 2, "out of range", id="predicate after last word"),
        pytest.param("a " * 41, 0, "40 words", id="too many words"),
        pytest.param(OVERSIZED_TEXT, 0, "40 words", id="too many bytes"),
    ],
)
def test_signature_rejects_invalid_input(sentence, predicate, message, export):
    """The signature is called directly, since `run_signature` converts some errors to `InputError`."""
    signature = zoo.load(export).signatures["serving_default"]
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        signature(sentence=tf.constant([sentence]), predicate=tf.constant([predicate]))


def test_oversized_text_gives_input_error(export):
    assert isinstance(zoo.load(export).predict_with_errors([OVERSIZED_TEXT])[0], zoo.InputError)


def test_tagger_without_predicates_generalizes_through_word_vectors(cli, train_and_export, tmp_path):
    """The first two words are not in the training data, so only their vectors distinguish them."""
    rng = np.random.default_rng(0)
    words = ["".join(rng.choice(list("abcdefgh"), 6)) for _ in range(62)]
    vectors = [f"{word} {' '.join(map(str, (-1) ** index * np.ones(6)))}" for index, word in enumerate(words)]
    (cli.directory / "private").mkdir()
    (cli.directory / "private/vectors.txt").write_text("\n".join(vectors))
    sentences = (f"see O\n{word} {'O' if index % 2 else 'B-CITY'}\n" for index, word in enumerate(words[2:]))
    (tmp_path / "cities.txt").write_text("\n".join(sentences))
    model_settings = ["embedding=6", "flag_embedding=2", "layers=1", "heads=1", "spelling=false", "frozen_words=true"]
    settings = [*model_settings, "word_vectors=private/vectors.txt", "learning_rate=0.02", "validate_steps=60"]
    options = [f"--set={setting}" for setting in settings]
    train_and_export("deep-att", "--data", tmp_path / "cities.txt", "--steps", 60, *options)

    pipeline = zoo.load(cli.directory / "runs/deep-att-cities").pipeline
    embeddings = pipeline.model.words.table.numpy()
    vocabulary = pipeline.tokenizer.vocabulary
    np.testing.assert_array_equal(embeddings[vocabulary[words[0]]], embeddings[vocabulary[words[2]]])

    export = cli.directory / "saved_models/deep-att-cities"
    tagger = zoo.load(export)
    results = tagger(f"see {word}" for word in words[:2])
    assert [result.text for result in results] == [f"see [CITY {words[0]}]", f"see {words[1]}"]
    assert list(tagger.signatures["serving_default"].structured_input_signature[1]) == ["sentence"]
    record = (export / "1/assets.extra/zoo.json").read_text()
    assert str(tmp_path) not in record
    assert "private" not in record


def test_frame_attention_is_computed_lazily(export):
    tagger = zoo.load(export)
    tagger.run_signature = mock.Mock(wraps=tagger.run_signature)

    def count_attend_calls():
        return sum(call.args[0] == "attend" for call in tagger.run_signature.call_args_list)

    [result] = tagger("A fox said that the child was helped by a robot.")
    assert len(result.frames) == 2
    assert count_attend_calls() == 0
    assert pickle.loads(pickle.dumps(result.frames[0])).attention.shape == (2, 2, 12, 12)
    assert count_attend_calls() == 1
