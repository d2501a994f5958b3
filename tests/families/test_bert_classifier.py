import numpy as np
import pytest

import training
import zoo
from tests.families.references import apply_dense, apply_softmax, compute_bert_states, get_bert_ids
from tests.families.tiny_checkpoints import WIDTH, write_bert


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return write_bert(
        tmp_path_factory.mktemp("nli"),
        head_modules={"pooler.dense": (WIDTH, WIDTH), "classifier": (3, WIDTH)},
        architectures=["BertForSequenceClassification"],
        id2label={"0": "neutral", "1": "Entailment", "2": "contradiction"},
    )


@pytest.fixture(scope="module")
def classifier(checkpoint):
    return zoo.load(checkpoint.directory)


def test_pair_is_classified_as_two_segments(checkpoint, classifier):
    result, _ = classifier([("the dogs", "cat"), ("the dog " * 30, "the cat " * 20)])  # The first row is padded.
    assert result.tokens == ["the", "dogs", "cat"]
    assert result.attention.sum() == pytest.approx(1, abs=1e-5)

    weights = checkpoint.weights
    states, _ = compute_bert_states(weights, get_bert_ids("[CLS] the dog ##s [SEP] cat [SEP]"), [0, 0, 0, 0, 0, 1, 1])
    pooled = np.tanh(apply_dense(weights, "pooler.dense", states[0]))
    expected = apply_softmax(apply_dense(weights, "classifier", pooled))
    np.testing.assert_allclose(list(result.probabilities.values()), expected, atol=1e-5)


def test_long_pair_is_not_truncated(classifier):
    premise = "the dog " * 30
    hypothesis = "the cat " * 20
    original, extended = classifier([(premise, hypothesis), (premise, hypothesis + "chased")])
    assert original.probabilities != extended.probabilities
    assert extended.between.shape == (41, 60)


def test_encoder_result_is_shaded_by_relevance_and_keeps_raw_attention(classifier):
    [result] = classifier([("the dog chased", "a cat")])
    assert result.relevance.sum() == pytest.approx(1, abs=1e-5)
    maps = result.make_view().maps
    assert list(maps) == ["relevance", "between_the_texts", "attention"]
    np.testing.assert_array_equal(maps["attention"].weights[0, 0, 0], result.attention)
    alphas = [text.get_bbox_patch().get_alpha() for text in result.plot().texts[1:]]
    np.testing.assert_allclose(alphas, result.relevance / result.relevance.max(), atol=1e-6)


@pytest.mark.slow
def test_recomputed_relevance_of_long_text_equals_direct_relevance(checkpoint, classifier, monkeypatch):
    pair = ("the dog " * 30, "the cat " * 20)
    [expected] = classifier([pair])
    monkeypatch.setattr("zoo.tasks.classify.pipeline.MAX_ENCODER_TOKENS", 50)
    [actual] = zoo.load(checkpoint.directory)([pair])
    np.testing.assert_allclose(actual.relevance, expected.relevance, atol=1e-5)


@pytest.mark.parametrize("multi_label", [pytest.param(False, marks=pytest.mark.slow), True])
def test_zero_shot_probabilities_follow_from_entailment_logits(checkpoint, multi_label):
    labels = ["cat", "dog,cafe"]
    classifier = zoo.load(checkpoint.directory, labels=labels, hypothesis="the {}", multi_label=multi_label)
    result, empty, error = classifier.predict_with_errors(["dog", "", "cat " * 18], attention=not multi_label)

    logits = []
    for hypothesis in ("the cat", "the dog , cafe"):
        token_ids = get_bert_ids(f"[CLS] dog [SEP] {hypothesis} [SEP]")
        states, _ = compute_bert_states(checkpoint.weights, token_ids, [0] * 3 + [1] * (len(token_ids) - 3))
        pooled = np.tanh(apply_dense(checkpoint.weights, "pooler.dense", states[0]))
        logits.append(apply_dense(checkpoint.weights, "classifier", pooled))
    logits = np.array(logits)
    expected = apply_softmax(logits[:, 1:])[:, 0] if multi_label else apply_softmax(logits[:, 1])
    assert result.probabilities == pytest.approx(dict(zip(labels, expected, strict=True)), abs=1e-5)
    assert (empty.label, empty.probabilities) == ("", {})
    assert "must fit one window of the encoder" in str(error)
    if not multi_label:
        assert (result.tokens, result.relevance.tolist()) == (["dog"], [pytest.approx(1)])


@pytest.mark.parametrize(
    ("labels", "message"), [("a,b", "needs an entailment model"), ("a,A", "distinct labels"), ("", "at least one")]
)
def test_invalid_zero_shot_request_is_rejected(checkpoint, copy_checkpoint, cli, labels, message):
    directory = copy_checkpoint(checkpoint, config={"id2label": {"0": "x", "1": "y", "2": "z"}})
    result = cli("classify", "--model", directory, "--labels", labels, stdin=b"dog")
    assert (result.status, result.out) == (2, "")
    assert message in result.err


def test_multi_label_checkpoint_has_independent_probabilities(checkpoint, classifier, copy_checkpoint):
    directory = copy_checkpoint(checkpoint, config={"problem_type": "multi_label_classification"})
    [result], [exclusive] = (model([("dog", "cat")], attention=False) for model in (zoo.load(directory), classifier))
    probabilities = np.array(list(result.probabilities.values()))
    odds = probabilities / (1 - probabilities)
    np.testing.assert_allclose(odds / odds.sum(), list(exclusive.probabilities.values()), atol=1e-5)
    assert set(result.labels) == {label for label, x in result.probabilities.items() if x > 0.5}


@pytest.mark.usefixtures("skip_validation")
def test_fine_tuning_keeps_weights_of_known_labels(checkpoint, tmp_path):
    data = [(f"dog {index}", f"cat {index}", "entailment" if index % 2 else "new") for index in range(20)]
    classifier = training.train(data=data, out=tmp_path / "run", init=checkpoint.directory, steps=1, learning_rate=1e-9)
    pipeline = classifier.pipeline
    assert pipeline.labels == ["entailment", "new"]
    assert pipeline.recipe.model["name"] == "BertClassifier"
    expected = checkpoint.weights["classifier.weight"][1]
    np.testing.assert_allclose(pipeline.model.to_labels.kernel[:, 0], expected, atol=1e-5)
