"""Regression tests of the bundled presets. An expected output may change only if the preset's weights do."""

import functools
import json
from pathlib import Path
from unittest import mock

import h5py
import matplotlib.cbook
import numpy as np
import pytest

import zoo
from zoo.preprocessing.audio_files import encode_wav, read_blocks
from zoo.presets import PRESETS, get_description, locate_model
from zoo.runtimes import cache

pytestmark = pytest.mark.grappler

PORTRAIT = matplotlib.cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)
EXPECTED_OUTPUTS = {
    "caption-everyday": (PORTRAIT, "An older man in a uniform is wearing a uniform.", -5.1043),
    "caption-flickr8k": (PORTRAIT, "An older man in a blue uniform smiles", -5.1638),
    "t5-en-de": ("The meeting is on 3 March.", "Die Sitzung findet am 3. März statt.", -0.4642),
    "translate-en-de": ("A dog runs across a meadow.", "Ein Hund rennt über eine Wiese.", -0.5033),
    "translate-en-zh": ("Where is the train station?", "火车站在哪里？", -1.2604),
}
SENTENCE = "The window was *broken* by a stone."
FRAME = "[ARG1 The window] was [V broken] [ARG0 by a stone] ."
EXPECTED_ATTENTION = {"srl-ewt": 0.2659, "srl-roberta": 0.1951}  # one weight, averaged over heads
OTHER_PRESETS = ["answer-en", "entailment-en", "sentiment-en", "smolvlm-500m", "summarize-en", "whisper-base"]
SPEECH_FILE = Path(__file__).with_name("stored") / "speech.opus"
TRANSCRIPT = "Turn left at the next station."
MODEL_CARD_SECTIONS = ("## Data", "## Training", "## Scores", "## How it fails")


@pytest.fixture(scope="module", autouse=True)
def _cache_loaded_presets():
    load_model = zoo.load
    load_cached = functools.cache(zoo.load)

    def load_once(name, **settings):
        path = locate_model(name)
        if path in PRESETS.values() and not settings:
            return load_cached(path)
        return load_model(name, **settings)

    with mock.patch("zoo.load", load_once):
        yield


@pytest.mark.parametrize("name", EXPECTED_OUTPUTS)
def test_preset_matches_stored_output(name):
    source, expected_text, expected_score = EXPECTED_OUTPUTS[name]
    predictor = zoo.load(name)
    if predictor.recipe.task == "translate":  # `best` traces only the signature that the commands use.
        [row] = predictor.best([source])
        output = (row["translation"], row["score"])
    else:
        [caption] = predictor([source])
        output = (caption.text, caption.score)
    assert output == (expected_text, pytest.approx(expected_score, abs=0.01))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["t5-en-de", "translate-en-de", "translate-en-zh"])
def test_translation_preset_attend_signature_matches_stored_output(name):
    source, expected_text, expected_score = EXPECTED_OUTPUTS[name]
    [result] = zoo.load(name)([source])
    assert (result.text, result.score) == (expected_text, pytest.approx(expected_score, abs=0.01))
    assert result.attention.shape == (len(result.tokens), len(result.source_tokens))
    assert result.attention.sum(axis=1) == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("name", EXPECTED_ATTENTION)
def test_srl_preset_matches_stored_frame_and_attention(name):
    [[frame]] = [result.frames for result in zoo.load(name)([SENTENCE])]
    assert frame.text == FRAME
    assert frame.attention[-2, :, 1, 3].mean() == pytest.approx(EXPECTED_ATTENTION[name], abs=0.002)


def test_commands_use_default_presets_without_stderr_output(cli, tmp_path):
    for name in ("t5-en-de", "caption-everyday", "srl-roberta", "sentiment-en", "whisper-base"):
        zoo.load(name)  # A download logs to stderr, so it must happen before the commands run.
    source, text, _ = EXPECTED_OUTPUTS["t5-en-de"]
    (tmp_path / "wind.wav").write_bytes(encode_wav(np.random.default_rng(0).normal(0, 0.05, 48000) * np.hanning(48000)))
    assert cli("translate", stdin=source.encode()) == (0, f"{text}\n", "")
    assert cli("caption", PORTRAIT) == (0, f"{EXPECTED_OUTPUTS['caption-everyday'][1]}\n", "")
    assert cli("label", stdin=SENTENCE.encode()) == (0, f"{FRAME}\n", "")
    assert cli("classify", stdin=b"I loved it.\nDull.") == (0, "POSITIVE\nNEGATIVE\n", "")
    assert cli("transcribe", tmp_path / "wind.wav", SPEECH_FILE) == (0, f"\n{TRANSCRIPT}\n", "")


@pytest.mark.slow
def test_answer_preset_finds_span_or_no_answer():
    context = "The rent is £1,150 a month. The tenant, Priya Raman, pays a deposit of £1,725."
    pairs = [("How much is the deposit?", context), ("Who is the landlord?", context)]
    assert [result.answer for result in zoo.load("answer-en")(pairs, attention=False)] == ["£1,725", ""]


def test_whisper_transcribes_speech_and_ignores_non_speech():
    speech = np.concatenate(list(read_blocks(SPEECH_FILE)))
    time = np.arange(30 * 16000) / 16000
    ringing = 0.15 * (np.sin(2 * np.pi * 440 * time) + np.sin(2 * np.pi * 480 * time)) * (time % 6 < 2)
    pitches = 220 * 2 ** (np.random.default_rng(0).integers(0, 16, 12) / 12)
    melody = 0.15 * np.sin(2 * np.pi * pitches[(4 * time[:48000]).astype(int)] * time[:48000])
    tone = 0.3 * np.sin(2 * np.pi * 1000 * time[: len(speech)])
    waveforms = [np.concatenate([ringing, speech]), speech / 3 + tone, np.stack([speech, -speech], axis=1), melody]
    results = zoo.load("whisper-base").stream_results([(waveform, 16000) for waveform in waveforms], timed=False)
    assert [result.text for result in results] == [TRANSCRIPT, TRANSCRIPT, TRANSCRIPT, ""]


def test_t5_copies_literals_and_warns_of_unchanged_sentence():
    texts = {
        "Track it at https://example.com/track?id=4471&lang=en.": " https://example.com/track?id=4471&lang=en",
        "Hello {name}, your order is ready.": "Hallo {name}, Ihre Bestellung ist fertig.",
        "Click <b>Save</b> to keep your changes.": " <b>Speichern</b> ",
        "The price is 1,250.50 dollars, not 1,520.05.": "Der Preis beträgt 1,250.50 Dollar, nicht 1,520.05.",
        "The shop will open again on Jan. 5. Please come early.": "am 5. Januar",
    }
    unchanged = (
        "Dear Tom, thanks for your message - I will call you tomorrow; the invoice is attached; please pay by Friday"
    )
    *rows, last = zoo.load("t5-en-de").best([*texts, unchanged])
    for row, expected in zip(rows, texts.values(), strict=True):
        assert expected in row["translation"]
        assert not row["warnings"]
    assert last["translation"] == unchanged
    assert "unchanged" in last["warnings"][0]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "Miller told the committee that she's 100 percent sure that Johnson signed the contract.",
            "hundertprozentig sicher ist, dass Johnson",
        ),
        ("Perfect time for a pint is 5.30pm on a Saturday, survey finds", "Samstag"),
    ],
    ids=["round number", "clock time"],
)
def test_t5_keeps_content_of_sentence_with_rewritable_literal(text, expected):
    [row] = zoo.load("t5-en-de").best([text])
    assert expected in row["translation"]


def test_commands_parse_tables_and_keep_literal_tabs_and_asterisks(cli, tmp_path):
    table = tmp_path / "new.csv"
    table.write_text('id,text\n1,"Thank you,\nI love it."\n2,It is broken.\n')
    assert cli("classify", table).out == "POSITIVE\nNEGATIVE\n"
    assert cli("translate", table).out.count("\n") == 2
    assert cli("classify", "--set=pairs=auto", stdin=b"I loved\tit.").out == "POSITIVE\n"
    labelled = json.loads(cli("label", "--json", stdin=b"Tom paid 2*3 and 4*5 dollars.").out)
    assert "".join(labelled["words"]) == "Tompaid2*3and4*5dollars."
    assert labelled["frames"][0]["predicate"] == 1


@pytest.mark.slow
def test_graph_cache_is_reused_and_recovers_from_corruption(cli, tmp_path, monkeypatch, load_traced_run):
    monkeypatch.setattr(cache, "load_traced_run", load_traced_run)
    monkeypatch.setenv("ZOO_CACHE", str(tmp_path))
    source, text, _ = EXPECTED_OUTPUTS["translate-en-zh"]
    expected = (0, f"{text}\n", "")

    def run_translate(*options):
        return cli("translate", "--model", "translate-en-zh", *options, stdin=source.encode())

    assert run_translate() == expected
    [graph] = tmp_path.rglob("saved_model.pb")
    with mock.patch.object(cache, "load_predictor", wraps=cache.load_predictor) as load_model:
        assert run_translate() == expected
    load_model.assert_called_once_with(graph.parent, {})
    assert run_translate("--n-best", 2).out.startswith(f"{text}\t")
    # `live_pipeline` builds the model on demand.
    assert load_traced_run(PRESETS["translate-en-zh"]).live_pipeline.compiled_signatures
    graph.write_bytes(b"corrupt")
    assert run_translate() == expected
    assert graph.stat().st_size > 1000
    [weights] = tmp_path.rglob("variables.data-*")
    weights.write_bytes(weights.read_bytes()[:1000])
    assert run_translate() == expected
    assert weights.stat().st_size > 1000
    monkeypatch.setenv("ZOO_CACHE", str(graph))  # The path is a file, so the cache is not writable.
    assert run_translate() == expected


def test_presets_fit_size_limit_and_have_listing_and_model_card(cli):
    assert set(PRESETS) == {*EXPECTED_OUTPUTS, *EXPECTED_ATTENTION, *OTHER_PRESETS}
    assert sum(path.stat().st_size for directory in PRESETS.values() for path in directory.rglob("*")) < 55e6
    listing = cli("list").out
    for name, directory in PRESETS.items():
        assert get_description(name) in listing
        model_card = (directory / "README.md").read_text("utf-8")
        assert all(section in model_card for section in MODEL_CARD_SECTIONS)
        for checkpoint in directory.glob("checkpoints/*"):
            with h5py.File(checkpoint) as weights:
                assert "optimizer" not in weights


def test_unknown_preset_error_suggests_closest_name():
    with pytest.raises(zoo.InputError, match="Did you mean 'translate-en-zh'"):
        zoo.load("translate-en-cn-zh")
