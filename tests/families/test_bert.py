import json
import math
import shutil
from itertools import groupby, pairwise

import h5py
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file, save_file

import training
import zoo
from tests.families.references import apply_dense, compute_bert_states, get_bert_ids
from tests.families.tiny_checkpoints import BERT_VOCABULARY, WEIGHTS_FILE
from zoo.inference.text_preprocessors import FrozenEncoderPreprocessor, SubwordPreprocessor
from zoo.runtimes.saved_model import export_saved_model
from zoo.storage.run_directory import RunDirectory
from zoo.tokenizers.hub_loader import load_tokenizer

LONG_TEXT = " ".join(f"dog{index} cats" for index in range(20))
MERGES = [("a", "b"), ("Ġ", "a"), ("b", "b"), ("Ġ", "ab"), ("ab", "ab"), ("Ã", "©"), ("1", "1"), ("Ġa", "a")]
BYTE_PAIR_VOCABULARY = ["<s>", "<pad>", "</s>", "<unk>", *"Ġab1Ã©.", *map("".join, MERGES)]


@pytest.fixture(scope="module")
def tagger(bert):
    return zoo.load(bert.directory)


@pytest.fixture(scope="module")
def byte_pair_preprocessor(tmp_path_factory):
    vocabulary = {token: token_id for token_id, token in enumerate(BYTE_PAIR_VOCABULARY)}
    model = {"vocab": vocabulary, "merges": list(map(" ".join, MERGES))}
    directory = tmp_path_factory.mktemp("byte_pairs")
    (directory / "tokenizer.json").write_text(json.dumps({"model": model}))
    return SubwordPreprocessor(load_tokenizer(directory, {}))


def compute_reference(weights, token_ids):
    """The logits and the last layer's attention of one window, including its [CLS] and [SEP]."""
    states, attention = compute_bert_states(weights, [2, *token_ids, 3])
    return apply_dense(weights, "classifier", states), attention


def tag_sentences(tagger, *sentences):
    inputs = tagger.pipeline.preprocessor.encode(tf.constant(sentences))
    logits, attention = tagger.pipeline.model.tag_words(inputs | {"predicate": tf.fill([len(sentences)], -1)})
    return inputs, logits.numpy(), attention.numpy()


def find_stored_keys(path, weights):
    """The keys of the `weights` whose values are in the HDF5 file `path`, under any name and in any layout."""
    with h5py.File(path) as file:
        names = []
        file.visit(names.append)
        stored_values = np.concatenate([np.ravel(file[name]) for name in names if isinstance(file[name], h5py.Dataset)])
    return {key for key, weight in weights.items() if np.isin(weight, stored_values).all()}


def test_tagger_matches_reference_and_sums_attention_by_word(bert, tagger):
    _, logits, attention = tag_sentences(tagger, "The dogs chased Café", LONG_TEXT)
    expected_logits, token_attention = compute_reference(bert.weights, get_bert_ids("the dog ##s chase ##d cafe"))
    word_starts = [1, 2, 4, 6]
    np.testing.assert_allclose(logits[0, :4], expected_logits[word_starts], atol=1e-4)
    word_attention = np.add.reduceat(token_attention[:, word_starts, :-1], word_starts, axis=-1)
    word_attention /= word_attention.sum(-1, keepdims=True)
    np.testing.assert_allclose(attention[0, -1, :, :4, :4], word_attention, atol=1e-4)


def test_long_text_is_tagged_in_overlapping_windows(bert, tagger):
    inputs, logits, attention = tag_sentences(tagger, LONG_TEXT)
    token_ids = inputs["token_ids"][0].numpy()
    window_size = 22
    stride = 16
    last_window = math.ceil((len(token_ids) - window_size) / stride)
    for word_index, word_start in enumerate(inputs["word_start_indices"][0].numpy()):
        window_start = stride * min(max(word_start - 3, 0) // stride, last_window)
        expected, _ = compute_reference(bert.weights, token_ids[window_start : window_start + window_size])
        np.testing.assert_allclose(logits[0, word_index], expected[1 + word_start - window_start], atol=1e-4)
    np.testing.assert_allclose(attention.sum(-1), 1, atol=1e-4)


def test_wordpiece_tokenization_matches_bert(tagger):
    text = f"CAFÉS d\u00adog's 北京 \u200b ж {'a' * 101}"
    inputs = tagger.pipeline.preprocessor.tokenize(tf.constant([text]))
    tokens = [BERT_VOCABULARY[token_id] for token_id in inputs["token_ids"][0]]
    assert " ".join(tokens) == "cafe ##s dog ' s 北 京 [UNK] [UNK] [UNK]"
    assert inputs["word_start_indices"].to_list() == [[0, 2, 5, 7, 8, 9]]


def apply_merges(symbols):
    while candidates := [(MERGES.index(pair), index) for index, pair in enumerate(pairwise(symbols)) if pair in MERGES]:
        _, index = min(candidates)
        symbols[index : index + 2] = ["".join(symbols[index : index + 2])]
    return symbols


@given(st.lists(st.from_regex("[abé]{1,8}|1{1,3}", fullmatch=True), min_size=1, max_size=3))
def test_byte_pair_merges_follow_rank_within_character_class(byte_pair_preprocessor, segments):
    expected = []
    for index, segment in enumerate(segments):
        prefix = "Ġ" if index == 0 else ""
        expected += [*apply_merges(list(prefix + segment.encode().decode("latin-1"))), "."]
    token_ids = byte_pair_preprocessor.tokenize(tf.constant([".".join(segments) + "."]))["token_ids"][0]
    assert [BYTE_PAIR_VOCABULARY[token_id] for token_id in token_ids] == expected


def test_span_offsets_match_reference_tags(bert, tagger):
    [result] = tagger("  Café 😀 dogs,\tchased 北京 cats!")
    assert result.tokens == ["Café", "😀", "dogs", ",", "chased", "北", "京", "cats", "!"]
    word_offsets = [(2, 6), (7, 8), (9, 13), (13, 14), (15, 21), (22, 23), (23, 24), (25, 29), (29, 30)]
    logits, _ = compute_reference(bert.weights, get_bert_ids("cafe [UNK] dog ##s , chase ##d 北 京 cat ##s !"))
    labels = np.array(["PLACE", "PERSON", "O"])[logits[[1, 2, 3, 5, 6, 8, 9, 10, 12]].argmax(-1)]
    expected = []
    for label, group in groupby(zip(labels, word_offsets, strict=True), key=lambda word: word[0]):
        offsets = [offset for _, offset in group]
        if label != "O":
            expected.append((label, offsets[0][0], offsets[-1][1]))
    assert len(expected) > 1
    assert [(span.label, span.start, span.end) for span in result.spans] == expected


def test_spans_match_across_command_python_and_export(bert, tagger, cli, tmp_path):
    lines = ["  Café 😀 dogs,\tdidn't chase 北京!", "", LONG_TEXT]
    results = tagger(lines)
    json_lines = cli("label", "--json", "--model", bert.directory, stdin="\n".join(lines).encode()).out.splitlines()
    served_rows = zoo.load(export_saved_model(tagger, tmp_path)).run_signature("spans", text=lines)
    assert sum(len(result.spans) for result in results) > 3
    assert not results[1].spans
    for result, json_line, row in zip(results, json_lines, served_rows, strict=True):
        printed_spans = [span for frame in json.loads(json_line)["frames"] for span in frame["spans"]]
        assert printed_spans == [pytest.approx(span._asdict(), abs=1e-4) for span in result.spans]
        served = zip(*(row[name][: row["count"]] for name in ("labels", "starts", "ends", "scores")), strict=True)
        expected = [(span.label, span.start, span.end, pytest.approx(span.score, abs=1e-4)) for span in result.spans]
        assert list(served) == expected
    assert tagger("didn't chase,", tokens=True)[0].tokens == ["didn't", "chase,"]


def test_tagging_docs_example_prints_spans(read_example, tagger, capsys, monkeypatch):
    monkeypatch.setattr(zoo, "load", {"runs/bert-names": tagger}.__getitem__)
    exec(read_example("tagging.md"), {})
    assert capsys.readouterr().out.startswith(("PERSON", "PLACE"))


def test_attention_over_size_limit_is_rejected(tagger):
    with pytest.raises(zoo.InputError, match="100,000,000 weights"):
        _ = tagger("a " * 6000)[0].frames[0].attention


def test_text_over_subword_limit_fails_without_affecting_batch(tagger):
    error, result = tagger.predict_with_errors([" ".join(["x" * 90] * 300), "cats"])
    assert "20,000 subword" in str(error)
    assert result.tokens == ["cats"]


def test_data_record_omits_checkpoint_directory(bert, tagger):
    assert bert.directory.parent.name not in json.dumps(tagger.data_record)


def test_unprefixed_entity_labels_form_one_span(bert, copy_checkpoint):
    directory = copy_checkpoint(bert, config={"id2label": {"0": "PER", "1": "LOC", "2": "O"}})
    weights = load_file(directory / WEIGHTS_FILE) | {"classifier.bias": np.float32([99, 0, 0])}
    save_file(weights, directory / WEIGHTS_FILE)
    assert [span[:2] for span in zoo.load(directory)("the dog")[0].spans] == [("PER", "the dog")]


@pytest.mark.usefixtures("skip_final_scoring")
def test_fine_tuning_keeps_head_weights_and_word_boundaries(bert, tmp_path):
    data = [([f"@dog_{index}", "chased", "cats"], ["B-PERSON", "O", "B-ANIMAL"]) for index in range(60)]
    settings = {"steps": 80, "learning_rate": 0.01, "head_rate_factor": 3, "validate_steps": 80, "compile": False}
    tagger = training.train(data=data, out=tmp_path / "run", init=bert.directory, **settings)
    assert [span[:2] for span in tagger("@dog_x chased cats")[0].spans] == [("PERSON", "@dog_x"), ("ANIMAL", "cats")]
    tagger.pipeline.load_pretrained()
    label_weights = tagger.pipeline.model.to_tags.kernel[:, tagger.pipeline.labels.index("I-PERSON")]
    np.testing.assert_array_equal(label_weights, bert.weights["classifier.weight"][1])


@pytest.mark.usefixtures("skip_samples")
def test_frozen_backbone_runs_once_per_sentence_and_is_not_checkpointed(
    bert, tagger, copy_checkpoint, tmp_path, monkeypatch
):
    encoded_sentences = []
    original_encode = FrozenEncoderPreprocessor.encode

    def record_sentences(sentences):
        encoded_sentences.extend(sentences)
        return sentences

    def encode_and_record(self, sentences):
        sentences = tf.numpy_function(record_sentences, [sentences], tf.string)
        return original_encode(self, tf.ensure_shape(sentences, [None]))

    monkeypatch.setattr(FrozenEncoderPreprocessor, "encode", encode_and_record)
    frames = (["B-ARG0", "B-V", "B-ARG1", "I-ARG1"], ["O", "O", "B-ARG0", "B-V"])
    data = [([f"dog{index}", "said", "cats", "chased"], tags) for index in range(50) for tags in frames]
    model_settings = {"embedding": 12, "flag_embedding": 4, "layers": 1, "heads": 2, "dropout": 0.0}
    settings = {"steps": 60, "validate_steps": 30, "learning_rate": 0.02, "compile": False}
    directory = copy_checkpoint(bert)
    run = RunDirectory(tmp_path / "run")
    training.train("deep-att", data, run.path, init=directory, **settings, **model_settings)
    assert len(encoded_sentences) == len(set(encoded_sentences)) >= 50

    assert find_stored_keys(run.find_best_checkpoint(), bert.weights) == set()
    # As a control, the same search finds the backbone in the checkpoint of a model that contains it.
    tagger.pipeline.model.save_weights(tmp_path / "control.weights.h5")
    assert "embeddings.word_embeddings.weight" in find_stored_keys(tmp_path / "control.weights.h5", bert.weights)

    shutil.rmtree(directory)  # A local checkpoint has no revision, so the run has a copy.
    labeller = zoo.load(run.path)
    encoded_sentences.clear()
    assert labeller("dog7 said cats chased")[0].text.split("\t")[1] == "dog7 said [ARG0 cats] [V chased]"
    assert len(encoded_sentences) == 1
