import json
from functools import partial

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import zoo
from training.core.registry import read_dataset
from training.recipes import load_data_recipe
from training.tasks.translate.task import TranslateTask
from zoo.presets import PRESETS
from zoo.runtimes.self_check import GRAPH_FILE, check_ops
from zoo.tasks.translate.sentences import split_sentences

SENTENCES = ["A dog runs.", "Two men sit on a bench!", "A girl is singing.", "The boy jumps into a lake."]


def split_text(text):
    return [sentence.decode() for sentence in split_sentences(tf.constant([text]))[0].numpy()]


@pytest.fixture(scope="module")
def translators(tmp_path_factory, load_traced_run):
    """The preset as a live model, and as the SavedModel that its first load writes to the graph cache."""
    cache_directory = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("ZOO_CACHE", str(cache_directory))
        live = load_traced_run(PRESETS["translate-en-de"])
        exported = load_traced_run(PRESETS["translate-en-de"])
    assert exported.pipeline is None
    [graph_file] = cache_directory.rglob(GRAPH_FILE)
    check_ops(graph_file.parent)
    return {"live": live, "exported": exported}


@pytest.fixture
def run_translate(cli, translators, monkeypatch):
    """Runs `zoo translate` with the preset's loaded SavedModel."""
    monkeypatch.setattr("zoo.runtimes.cache.load_traced_run", lambda _: translators["exported"])
    return partial(cli, "translate", "--model=translate-en-de")


@pytest.mark.parametrize(
    "text",
    [
        "",
        "A dog runs.| Does it?| Yes!",
        "a dog runs .| a cat sleeps .",
        "Dr. J. R. R. Lee met Mrs. Li, e.g. at 3.30 p.m. today.| So did I.| She is 42.| Good.",
        '"Stop!" he said... and left.| "Why?"| Nobody knows.',
        "We open on Jan. 5.| Ask the Dept. of Health by Mon. Feb. 2.| <b>Go.</b>| Now.",
        "1. Am 3. Oktober regnet es.| Schade.",
        "你好。|他说：“走吧！”|好。",
    ],
)
def test_split_sentences_finds_boundaries(text):
    assert split_text(text.replace("|", "")) == [sentence.strip() for sentence in text.split("|")]


@given(st.text('aB3 .!"。', max_size=20))
def test_split_sentences_drops_only_spaces(text):
    assert "".join(split_text(text)).replace(" ", "") == text.replace(" ", "")


@pytest.mark.parametrize("kind", ["live", "exported"])
def test_text_translation_joins_sentence_translations(translators, kind):
    translator = translators[kind]
    parts = translators["live"](SENTENCES)
    texts = ["A cat.", " ".join(SENTENCES), ""]
    _, joined, blank = translator(texts)
    assert joined.text == translator.best(texts)[1]["translation"] == " ".join(part.text for part in parts)
    assert joined.tokens == [token for part in parts for token in part.tokens]
    assert joined.score == pytest.approx(sum(part.score for part in parts), abs=1e-3)
    assert not blank.text
    row = column = 0
    for part in parts:
        row_count, column_count = part.attention.shape
        block = joined.heads["cross_attention"][..., row : row + row_count, column : column + column_count]
        np.testing.assert_allclose(block, part.heads["cross_attention"], atol=1e-4)
        row += row_count
        column += column_count
    np.testing.assert_allclose(joined.attention.sum(1), 1, atol=1e-4)
    assert joined.make_view().maps["decoder_attention"].keys.count("<s>") == 4
    [structured] = translator("A dog runs. 🐘\n\n- A girl is singing.\n- https://example.com/?lang=en\n")
    assert structured.text == f"{parts[0].text} 🐘\n\n- {parts[2].text}\n- https://example.com/?lang=en\n"


def test_first_of_n_best_matches_best_for_multiple_sentences(translators):
    texts = ["A cat.", " ".join(SENTENCES), ""]
    expected = translators["exported"].best(texts)[1]["translation"]
    assert translators["live"].translate_n_best(texts, 2)[1][0]["translation"] == expected


@pytest.mark.parametrize(
    ("pair", "expected"),
    [(("A {}.", "Ein {}."), True), (("A {}. It runs.", "{}"), False), (("{}", "A {}. Yes."), False)],
)
def test_by_sentence_is_resolved_from_training_data(pair, expected):
    recipe = load_data_recipe("transformer", {})
    data = read_dataset(recipe, [tuple(side.format("x" * length) for side in pair) for length in range(2, 22)])
    assert TranslateTask(recipe, data).resolve_recipe(None).by_sentence is expected


def test_translate_command_reports_unknown_characters_and_invalid_utf8(run_translate):
    result = run_translate("--json", stdin="A dog ж runs Ω.\n".encode() + b"B\xe4r\nA dog runs.\n")
    with_unknown, invalid, valid = map(json.loads, result.out.splitlines())
    assert with_unknown["translation"]
    assert "ж Ω" in with_unknown["warnings"][0]
    assert "line 1" in result.err
    assert "not UTF-8" in invalid["error"]
    assert result.status == 2
    assert valid["translation"] == "Ein Hund rennt."
    assert valid["warnings"] == []


def test_translation_with_attention_has_warnings(translators):
    [translation] = translators["live"]("A dog ж runs.")
    assert "ж" in translation.warnings[0]


def test_truncated_translation_has_warning():
    [row] = zoo.load("translate-en-de", max_length=3, copy_literals=False).best(SENTENCES[-1:])
    assert "truncated" in row["warnings"][0]


@pytest.mark.parametrize(
    ("max_weights", "expected_output"), [(100, ""), (200, "Ein Hund rennt.\n")], ids=["before search", "after search"]
)
def test_oversized_attention_page_is_rejected(max_weights, expected_output, run_translate, tmp_path, monkeypatch):
    monkeypatch.setattr("zoo.plots.page.MAX_WEIGHTS", max_weights)
    result = run_translate("--attention", tmp_path / "a.html", stdin=SENTENCES[0].encode())
    assert (result.status, result.out) == (2, expected_output)
    assert f"exceed a page's limit of {max_weights}" in result.err
