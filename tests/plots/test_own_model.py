import re
from pathlib import Path

import keras
import numpy as np
import pytest
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from zoo import InputError
from zoo.callbacks import attention_weights
from zoo.inference.result import mark_subwords
from zoo.models import Bahdanau
from zoo.plots import attention_page, plot_photo, plot_text


def test_documented_example_runs_and_attends_to_decisive_token(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/your-model.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    namespace = {}
    exec("\n".join(re.findall("```python\n(.*?)```", page, re.DOTALL)), namespace)
    inputs = namespace["x"][namespace["y"] == 1][:2]
    weights = namespace["weights"]["pooling"]
    logits = namespace["model"](inputs).numpy()
    assert not weights[:, 8:].any()
    assert (logits.argmax(1) == 1).all()
    assert (inputs[range(2), weights.argmax(1)] == 7).all()
    np.testing.assert_allclose(namespace["loaded"](inputs[:, :8]), logits, atol=1e-4)
    events = EventAccumulator("runs/my-model").Reload()
    assert set(events.Tags()["tensors"]) == {"mixing/1", "mixing/2", "pooling/1", "pooling/2"}
    assert [event.step for event in events.Tensors("pooling/1")] == [0, 1, 2, 3]


def test_attention_weights_records_keras_layers():
    x = np.random.default_rng(0).normal(size=(2, 3, 4)).astype("float32")
    inputs = keras.Input((3, 4))
    multi_head = keras.layers.MultiHeadAttention(2, 4, name="multi_head")
    context = multi_head(inputs, inputs)
    model = keras.Model(inputs, keras.layers.AdditiveAttention(name="additive")([context, context]))
    expected_output = model(x)
    weights = attention_weights(model, x)
    np.testing.assert_allclose(weights["multi_head"], multi_head(x, x, return_attention_scores=True)[1], atol=1e-6)
    assert weights["additive"].shape == (2, 3, 3)
    np.testing.assert_array_equal(model(x), expected_output)


def test_attention_weights_joins_recurrent_decoder_steps():
    token_ids = np.array([[4, 5, 3]])
    translator = Bahdanau(8, units=4, encoder_units=4, embedding=4, maxout_units=4)
    batch = {"source": token_ids, "target": token_ids[:, 1:]}
    [weights] = attention_weights(translator, batch).values()
    np.testing.assert_allclose(weights, translator.predict_labels(batch).attention, atol=1e-6)


def test_plots_drop_padding_and_reject_excess_labels():
    assert plot_text(np.eye(5), ["a", "b"]).axes[0].images[0].get_array().shape == (2, 2)
    assert len(plot_photo(np.ones((2, 9)), Image.new("RGB", (8, 8)), ["a", "b"]).axes) == 3
    assert "<script>alert" not in attention_page([0.5, 0.5], ["<script>alert", "b"])
    with pytest.raises(InputError, match="do not match"):
        plot_text(np.eye(2), ["a", "b", "c"])


def test_mark_subwords_marks_continuations():
    labels = mark_subwords(["to", "o", "many", "by", "tes", ",", "北", "京", "</s>"], "too many bytes, 北京")
    assert " ".join(labels) == "to ·o many by ·tes , 北 京 </s>"
