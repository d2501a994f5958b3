"""A tiny random checkpoint with a span head, through Python, the command, training and the SavedModel."""

import csv
import json
from itertools import combinations_with_replacement
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import example, given
from hypothesis import strategies as st
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import zoo
from tests.families.references import apply_dense, apply_softmax, compute_bert_states, get_bert_ids
from tests.families.tiny_checkpoints import ALPHANUMERICS, WIDTH, write_bert
from tests.server.harness import run_curl_examples
from zoo.inference.relevance import compute_relevance

QUESTION = "the cat"
# With the checkpoint's 24 positions, a window has 19 context tokens and shares 9 of them with the next.
CAPACITY = 19
STRIDE = 10
LONG_CONTEXT = " ".join("qwertyuiopasdfghjklzxcvbnm0123456789" * 2)


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    head = {"qa_outputs": (2, WIDTH)}
    return write_bert(tmp_path_factory.mktemp("qa"), head_modules=head, architectures=["BertForQuestionAnswering"])


@pytest.fixture(scope="module")
def answerer(checkpoint):
    return zoo.load(checkpoint.directory)


@pytest.fixture(scope="module")
def forced_answerer(checkpoint):
    return zoo.load(checkpoint.directory, no_answer=False, max_answer_length=5)


@pytest.fixture
def run_answer(cli, checkpoint, forced_answerer, monkeypatch):
    """Runs the command on the model that is already traced."""
    monkeypatch.setattr("zoo.load", lambda *_, **__: forced_answerer)
    return lambda *arguments, **options: cli("answer", "--model", checkpoint.directory, *arguments, **options)


def compute_logits(weights, letters):
    token_ids = get_bert_ids(f"[CLS] {QUESTION} [SEP] {' '.join(letters)} [SEP]")
    states, attention = compute_bert_states(weights, token_ids, [0] * 4 + [1] * (len(letters) + 1))
    logits = apply_dense(weights, "qa_outputs", states)[[0, *range(4, 4 + len(letters))]]
    return logits.T, attention


def search_spans(weights, context, max_length, allows_no_answer):
    """The start, end and score of the best span in any window, for a context of letters separated by spaces."""
    letters = context.split()
    candidates = []
    for offset in range(0, max(len(letters) - CAPACITY, 0) + STRIDE, STRIDE):
        (starts, ends), _ = compute_logits(weights, letters[offset : offset + CAPACITY])
        probabilities = np.outer(apply_softmax(starts), apply_softmax(ends))
        for first, last in combinations_with_replacement(range(1, len(starts)), 2):
            priority = starts[first] + ends[last] - allows_no_answer * (starts[0] + ends[0])
            span = (2 * (offset + first - 1), 2 * (offset + last) - 1, probabilities[first, last])
            if span[1] - span[0] <= max_length:
                candidates.append(
                    (priority, (0, 0, probabilities[0, 0]) if allows_no_answer and priority <= 0 else span)
                )
    return max(candidates)[1]


def test_answers_equal_exhaustive_search_in_numpy(checkpoint, answerer, forced_answerer):
    contexts = [LONG_CONTEXT, LONG_CONTEXT[:37], LONG_CONTEXT[:39], "a b c", *ALPHANUMERICS]
    pairs = [(QUESTION, context) for context in contexts]
    for model, max_length, allows_no_answer in [(answerer, 200, True), (forced_answerer, 5, False)]:
        results = model.predict_with_errors(pairs, attention=False)
        expected = [search_spans(checkpoint.weights, context, max_length, allows_no_answer) for context in contexts]
        np.testing.assert_allclose([(x.start, x.end, x.score) for x in results], expected, atol=1e-5)
        assert {bool(result.answer) for result in results} == ({True, False} if allows_no_answer else {True})


@given(context=st.text("ab é\u0301北京한😀İ,\r\n\0\ufeff", max_size=80))
@example(context="\ufeff😀😀  e\u0301 İ北京")
def test_signature_answer_is_the_context_at_its_offsets(forced_answerer, context):
    _, row = forced_answerer.run_signature("serving_default", question=["😀", "a"], context=["北京", context])
    assert context[row["start"] : row["end"]] == row["answer"] == row["answer"].strip()


def test_relevance_and_heads_are_those_of_the_answer_window(checkpoint, forced_answerer):
    _, result, blank = forced_answerer([("a", LONG_CONTEXT), (QUESTION, "a b c d"), ("", "a")])
    assert result.tokens == ["the", "cat", "a", "b", "c", "d"]
    assert result.question_length == 2
    assert (blank.answer, blank.score) == ("", 0)
    positions = [4 + result.start // 2, 4 + result.end // 2]
    word_positions = [1, 2, 4, 5, 6, 7]
    attention = compute_logits(checkpoint.weights, "abcd")[1][:, positions][..., word_positions]
    np.testing.assert_allclose(result.attention[-1], attention / attention.sum(-1, keepdims=True), atol=1e-5)

    @tf.function(autograph=False)
    def explain_span():
        model = forced_answerer.pipeline.model
        token_ids = tf.constant([get_bert_ids("[CLS] the cat [SEP] a b c d [SEP]")])
        logits, output = model.score_tokens(
            {"token_ids": token_ids, "padding_mask": token_ids > 0, "context_start": [4]}
        )
        return compute_relevance(model.encoder, output, logits[0, 0, positions[0]] + logits[0, 1, positions[1]])

    relevance = explain_span().numpy()[0, word_positions]
    np.testing.assert_allclose(result.relevance, relevance / relevance.sum(), atol=1e-5)


def test_invalid_pair_gets_its_own_error(forced_answerer):
    pairs = [("a " * 13, "b"), "text", ("a", "b " * 5_000_001), ("a", "b")]
    *errors, result = forced_answerer.predict_with_errors(pairs, attention=False)
    assert result.answer == "b"
    for error, message in zip(errors, ["half of a window", "two strings", "10,000,000 characters"], strict=True):
        assert message in str(error)


def test_command_reads_a_document_and_questions_from_each_source(run_answer, forced_answerer, tmp_path):
    document = tmp_path / "notes.txt"
    document.write_bytes(LONG_CONTEXT.replace("a", "\r\n北").encode("utf-8-sig"))
    context = document.read_text("utf-8-sig")
    expected = forced_answerer.predict_with_errors([("dog", context), (QUESTION, context)], attention=False)
    result = run_answer("--context", document, "--json", "--attention", tmp_path / "page.html", stdin=b"dog\nthe cat\n")
    rows = list(map(json.loads, result.out.splitlines()))
    assert rows == [
        {"answer": x.answer, "score": pytest.approx(x.score), "start": x.start, "end": x.end} for x in expected
    ]
    assert '"relevance"' in (tmp_path / "page.html").read_text()
    line = " ".join(expected[0].answer.splitlines()) + "\n"
    assert run_answer("--question=dog", "--context", document).out == line
    assert run_answer("--question=dog", document).out == line
    assert run_answer("--question=dog", stdin=document.read_bytes()).out == line


def test_command_finds_table_columns_by_heading(run_answer, tmp_path):
    table = tmp_path / "rows.csv"
    table.write_text("id,passage,query\n1,  dog,a\n2,cat,b\n")
    assert run_answer(table, "--question=c").out == "dog\ncat\n"
    assert run_answer(table, "--column=passage", "--column=query").out == "a\nb\n"
    assert run_answer(table, "--output", tmp_path / "out.csv").status == 0
    rows = csv.DictReader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines())
    assert [(row["id"], row["answer"], row["start"], row["end"]) for row in rows] == [
        ("1", "dog", "2", "5"),
        ("2", "cat", "0", "3"),
    ]


def test_command_passes_image_pairs_to_the_visual_task(cli, tmp_path, monkeypatch):
    def load_model(task, model, int8):
        assert (task, int8) == ("vqa", False)
        return SimpleNamespace(predict_with_errors=lambda pairs, attention: list(map(make_result, pairs)))

    def make_result(pair):
        return SimpleNamespace(answer=f"{pair[0].relative_to(tmp_path)} {pair[1]}", score=0.5, warnings=[])

    monkeypatch.setattr("training.tasks.qa.commands.load_task_model", load_model)
    image = tmp_path / "images/dog.jpg"
    image.parent.mkdir()
    image.touch()
    (tmp_path / "rows.csv").write_text("question,file\nWho?,dog.jpg\n")
    assert cli("answer", tmp_path / "rows.csv").out == "images/dog.jpg Who?\n"
    output = cli("answer", "--image", image, "--question=Why?", "--json").out
    assert json.loads(output) == {"answer": "images/dog.jpg Why?", "score": 0.5, "warnings": []}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "Pass the text with --context"),
        ("--question=a", "standard input is empty"),
        ("--question=a --context=a.pdf", "PDF format is not supported"),
        ("--context=a.txt --image=a.txt", "exclude each other"),
        ("--context=a.txt --question=a a.csv", "a.csv would not be read"),
        ("--context=-", "--context - reads standard input"),
        ("--question=a --image=a.txt", "answers questions on a text"),
        ("a.csv", "has the columns question, note"),
    ],
)
def test_command_rejects_invalid_arguments(cli, run_answer, arguments, message):
    for name in ("a.pdf", "a.txt", "a.csv"):
        (cli.directory / name).write_text("question,note\nWho?,Ann\n")
    result = run_answer(*arguments.split())
    assert result.status == 2
    assert message in result.err


@pytest.mark.slow
def test_training_learns_spans_and_no_answer_and_exports(cli, checkpoint, run_warm_up, tmp_path):
    rng = np.random.default_rng(0)
    rows = [["question", "context", "answer"]]
    for index in range(200):
        words = list(rng.choice(list("abcdefgh"), 30))
        answer = "北京" if index % 2 else ""
        words.insert(rng.integers(30), answer)
        rows.append(["the cat", " ".join(words), answer])
    with (tmp_path / "cities.csv").open("w", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    settings = ["--steps=150", "--set=validate_steps=150", "--set=learning_rate=0.01", "--set=batch_tokens=500"]
    result = cli("train", "--init", checkpoint.directory, "--data", tmp_path / "cities.csv", *settings)
    assert result.status == 0, result.err
    assert "exact_match 100.00" in result.out

    export = cli.directory / "saved_models/bert-qa-cities/1"
    run_warm_up(export)
    found, missing = zoo.load(export)([(QUESTION, "a b " * 200 + "北京 c"), (QUESTION, "a b " * 200)])
    assert (found.answer, found.start, missing.answer) == ("北京", 800, "")
    [response] = run_curl_examples("docs/answers.md", export.parent, tmp_path)
    assert set(response["predictions"][0]) == {"answer", "start", "end", "score"}
    [events_file] = (cli.directory / "runs/bert-qa-cities").rglob("events.*")
    tags = EventAccumulator(str(events_file)).Reload().Tags()["tensors"]
    assert {"attention/1", "self_attention/layer 02"} <= set(tags)
