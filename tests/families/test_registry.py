"""The example family of docs/adding-a-paper.md needs only its package and its registry entry."""

import sys
from types import ModuleType

import numpy as np
import pytest

import zoo
from tests.families.references import apply_dense, apply_gelu, apply_softmax, compute_bert_states, get_bert_ids
from tests.families.tiny_checkpoints import WIDTH, write_bert
from zoo.families import registry

TOKEN_IDS = get_bert_ids("[CLS] the dog ##s chase ##d cat ##s [SEP]")
TEXT = "the dogs chased cats"


@pytest.fixture
def register_electra(read_example, monkeypatch):
    """Executes the page's module and its registry entry."""
    module = ModuleType("zoo.families.electra.family")
    exec(read_example("adding-a-paper.md", after="### The family's package"), vars(module))
    monkeypatch.setitem(sys.modules, module.__name__, module)
    namespace = dict(vars(registry))
    exec(read_example("adding-a-paper.md", after="### The registry entry"), namespace)
    monkeypatch.setitem(registry.FAMILIES, "electra", namespace["FAMILIES"]["electra"])


def write_electra(directory, head="TokenClassification", embedding_size=WIDTH, **arguments):
    fields = {"model_type": "electra", "architectures": [f"ElectraFor{head}"], "embedding_size": embedding_size}
    return write_bert(directory, "electra.", **fields, **arguments)


def test_unregistered_family_is_rejected(tmp_path):
    with pytest.raises(zoo.InputError, match=r"electra model\. The supported"):
        zoo.load(write_electra(tmp_path).directory)


@pytest.mark.usefixtures("register_electra")
def test_registered_family_tagger_matches_reference(tmp_path):
    directory, weights = write_electra(tmp_path)
    [row] = zoo.load(directory).run_signature("serving_default", sentence=[TEXT])
    states, _ = compute_bert_states(weights, TOKEN_IDS)
    expected = apply_softmax(apply_dense(weights, "classifier", states[[1, 2, 4, 6]]))
    np.testing.assert_allclose(row["probabilities"], expected.max(-1), atol=1e-5)


@pytest.mark.usefixtures("register_electra")
def test_registered_family_classifier_matches_reference(tmp_path):
    head_modules = {"classifier.dense": (WIDTH, WIDTH), "classifier.out_proj": (3, WIDTH)}
    directory, weights = write_electra(tmp_path, "SequenceClassification", head_modules=head_modules)
    [result] = zoo.load(directory)(TEXT)
    states, _ = compute_bert_states(weights, TOKEN_IDS)
    pooled = apply_gelu(apply_dense(weights, "classifier.dense", states[0]))
    expected = apply_softmax(apply_dense(weights, "classifier.out_proj", pooled))
    np.testing.assert_allclose(list(result.probabilities.values()), expected, atol=1e-5)


@pytest.mark.usefixtures("register_electra")
def test_registered_family_rejects_projected_embeddings(tmp_path):
    with pytest.raises(zoo.InputError, match=r"embedding_size = 4, which is not supported\. Expected 8"):
        zoo.load(write_electra(tmp_path, embedding_size=4).directory)
