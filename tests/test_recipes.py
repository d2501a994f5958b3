import pytest

from training.engine.hardware import select_precision_for_devices
from training.recipes import BUILT_IN, load_data_recipe, read_recipe
from zoo import InputError
from zoo.config.parsing import parse_recipe


def make_recipe(name="show-attend-tell", generated=False, **overrides):
    return parse_recipe(read_recipe(name, generated), name, overrides)


@pytest.mark.parametrize("generated", [False, True])
@pytest.mark.parametrize("name", BUILT_IN)
def test_parse_recipe_is_idempotent(name, generated):
    resolved = make_recipe(name, generated)
    assert parse_recipe(resolved.model_dump(), name) == resolved


def test_setting_accepts_full_or_short_key():
    assert make_recipe(units=7) == make_recipe(**{"model.units": 7}) != make_recipe()


def test_recipe_file_overrides_extended_recipe(tmp_path):
    path = tmp_path / "custom.toml"
    path.write_text('\ufeffextends = "show-attend-tell-hard"\n[model]\nunits = 9\n', "utf-8")
    for generated in (False, True):
        assert make_recipe(str(path), generated) == make_recipe("show-attend-tell-hard", generated, units=9)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": "show-atend-tell"}, "Did you mean 'show-attend-tell'"),
        ({"lerning_rate": 1}, "Did you mean 'learning_rate'"),
        ({"model.unit": 1}, "Did you mean 'model.units'"),
        ({"dropout": 1.5}, "model.dropout = 1.5"),
        ({"beam": 1000}, "search.beam = 1000.*100"),
        ({"precision": "half"}, "mixed_float16"),
    ],
)
def test_invalid_name_or_setting_raises_error_with_hint(arguments, message):
    with pytest.raises(InputError, match=message):
        make_recipe(**arguments)


@pytest.mark.parametrize(
    ("gpus", "flags", "expected"),
    [
        ([], {"avx2"}, "float32"),
        ([], {"amx_bf16"}, "mixed_bfloat16"),
        ([(6, 1)], {"amx_bf16"}, "float32"),
        ([(9, 0), (7, 5)], set(), "mixed_float16"),
        ([(8, 0)], set(), "mixed_bfloat16"),
    ],
)
def test_select_precision_matches_device_capabilities(gpus, flags, expected):
    assert select_precision_for_devices(gpus, flags)[0] == expected


def test_sanitized_recipe_omits_local_directories():
    recipe = load_data_recipe("deep-att", {"word_vectors": "/home/me/glove.txt", "pretrained": "hf://a/b"})
    sanitized = recipe.to_sanitized_dict()
    assert sanitized["word_vectors"] == "glove.txt"
    assert sanitized["pretrained"] == "b"
    assert recipe.to_sanitized_dict(lambda name: name.startswith("hf://"))["pretrained"] == "hf://a/b"
