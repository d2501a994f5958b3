import pytest

from training.runs.arguments import TrainingArguments
from zoo import InputError


def make_recipe(name, **settings):
    return TrainingArguments(name, [("a", "b")], None, None, settings).make_new_recipe()


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("transformer", "head_rate_factor", 5),
        ("transformer", "linker", "hf://owner/name"),
        ("deep-att", "head_rate_factor", 5),
        ("deep-att", "relu_dropout", 0.35),
        ("luong-global", "window", 3),
        ("rnn-encdec", "attention_units", 7),
        ("show-attend-tell", "entropy_weight", 1),
        ("chorowski", "frozen_encoder", False),
    ],
)
def test_setting_without_effect_is_rejected(name, key, value):
    with pytest.raises(InputError, match=f"{key} = .* has no effect, because"):
        make_recipe(name, **{key: value})


def test_default_value_and_setting_with_effect_are_accepted():
    assert make_recipe("transformer", head_rate_factor=1).head_rate_factor == 1
    assert make_recipe("self-attentive", head_rate_factor=5).head_rate_factor == 5
    assert make_recipe("luong-local-p", window=3).model["window"] == 3


def test_explicit_epochs_override_min_steps():
    assert make_recipe("transformer").min_steps == 100
    assert make_recipe("transformer", epochs=1).min_steps == 0
