"""Run directories of a past release can be loaded and fine-tuned, and loading executes none of their content."""

import json
import pickle
import shutil
import zipfile

import keras
import numpy as np
import pytest
import tensorflow as tf

import zoo
from training.freeze import freeze_run
from training.runs.checkpoints import CheckpointManager
from training.tasks.caption.self_critical import SelfCriticalObjective
from zoo.config.parsing import load_recipe
from zoo.storage.run_directory import RunDirectory


@pytest.fixture
def copy_run(format_1_runs, tmp_path):
    return lambda name: shutil.copytree(format_1_runs / name, tmp_path / name)


@pytest.mark.parametrize("name", ["caption", "bahdanau", "luong", "transformer", "srl"])
def test_run_of_format_1_gives_stored_outputs(name, format_1_runs):
    predictor = zoo.load(format_1_runs / name)
    request = predictor.pipeline.make_sample_request()
    specs = predictor.signatures["serving_default"].input_signature
    rows = predictor.run_signature("serving_default", **{spec.name: request[spec.name] for spec in specs})
    for row, expected in zip(rows, json.loads((format_1_runs / f"{name}.json").read_text()), strict=True):
        actual = {key: row[key] for key in expected}
        assert actual == (pytest.approx(expected, abs=1e-3) if "score" in actual else expected)


@pytest.mark.parametrize(
    ("name", "file"), [("srl", "run.json"), ("srl", "metrics.json"), ("srl", "words.json"), ("luong", "lengths.json")]
)
@pytest.mark.parametrize(("version", "message"), [(99, "has format 99.*Upgrade attention-zoo"), (1, "is corrupt")])
def test_newer_or_corrupt_file_is_rejected(name, file, version, message, copy_run):
    run = copy_run(name)
    (run / file).write_text(json.dumps({"format": version}))
    with pytest.raises(zoo.InputError, match=f"{file} {message}"):
        zoo.load(run)


def test_export_with_newer_format_is_rejected(tmp_path):
    (tmp_path / "1/assets.extra").mkdir(parents=True)
    (tmp_path / "1/assets.extra/zoo.json").write_text('{"format": 99}')
    with pytest.raises(zoo.InputError, match="Upgrade attention-zoo"):
        zoo.load(tmp_path)


def test_freeze_run_stores_float16_weights_and_omits_data_path(copy_run, tmp_path):
    run = RunDirectory(copy_run("transformer"))
    data_record = run.read_data_record() | {"source": "/private/pairs.tsv"}
    run.record_file.write_text(json.dumps({"format": 1, "data": data_record}))
    freeze_run(run, tmp_path / "preset")
    preset = zoo.load(tmp_path / "preset")
    original_weights = zoo.load(run.path).pipeline.model.get_weights()
    for frozen, original in zip(preset.pipeline.model.get_weights(), original_weights, strict=True):
        np.testing.assert_array_equal(frozen, original.astype("float16"))
    assert "source" not in preset.data_record


def test_run_with_missing_backbone_is_rejected_without_download(copy_run):
    run = copy_run("caption")
    (run / "backbone.keras").unlink()
    with pytest.raises(zoo.InputError, match=r"backbone\.keras is missing"):
        zoo.load(run)


class FileCreatingPickle:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.parametrize("file", ["backbone.keras", "vocabulary.model", "recipe.toml", "checkpoints/*"])
def test_pickle_in_run_directory_is_not_executed(file, copy_run, tmp_path):
    run = copy_run("caption")
    for path in run.glob(file):
        path.write_bytes(pickle.dumps(FileCreatingPickle(tmp_path / "marker")))
    with pytest.raises(zoo.InputError):
        zoo.load(run)
    assert not (tmp_path / "marker").exists()


def make_unsafe_config(kind, directory):
    """A Keras config that the loader must reject. Most kinds would create the file `marker` in `directory`."""
    marker = str(directory / "marker")
    if kind == "lambda":
        layer = keras.layers.Lambda(lambda x, path: open(path, "w").close() or x, arguments={"path": marker})
        return keras.saving.serialize_keras_object(layer) | {"build_config": {"input_shape": [1]}}
    if kind == "saved model":  # Keras's safe mode allows a layer to load one.
        module = tf.Module()
        module.serve = tf.function(lambda: tf.io.write_file(marker, "") and None, input_signature=[])
        tf.saved_model.save(module, str(directory / "program"))
        return {"module": "keras.layers", "class_name": "TFSMLayer", "config": {"filepath": f"{directory}/program"}}
    if kind == "function":
        return {"module": "keras.config", "class_name": "function", "config": "enable_unsafe_deserialization"}
    if kind == "alias":
        return {"module": "keras", "class_name": "DTypePolicy", "registered_name": "zoo>Linear", "config": {}}
    return {"module": "io", "class_name": "FileIO", "config": {"file": marker, "mode": "w"}}


@pytest.mark.parametrize("kind", ["lambda", "function", "class", "alias", "saved model"])
def test_code_in_backbone_config_is_not_executed(kind, copy_run, tmp_path):
    run = copy_run("caption")
    with zipfile.ZipFile(run / "backbone.keras") as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    config = json.loads(files["config.json"])
    config["config"]["backbone"] = make_unsafe_config(kind, tmp_path)
    with zipfile.ZipFile(run / "backbone.keras", "w") as archive:
        for name, content in (files | {"config.json": json.dumps(config)}).items():
            archive.writestr(name, content)
    with pytest.raises(zoo.InputError, match="not allowed in an image backbone"):
        zoo.load(run)
    assert not (tmp_path / "marker").exists()


def test_run_directory_is_not_loaded_as_export(copy_run):
    run = copy_run("srl")
    (run / "assets.extra").mkdir()
    (run / "run.json").rename(run / "assets.extra/zoo.json")
    with pytest.raises(zoo.InputError, match="is a run directory, but its"):
        zoo.load(run)


def test_recipe_with_import_path_as_model_name_is_rejected(copy_run):
    run = RunDirectory(copy_run("srl"))
    run.recipe_file.write_text(run.recipe_file.read_text().replace("DeepAtt", "os.system"))
    with pytest.raises(zoo.InputError, match=r"no model\.name 'os\.system'"):
        zoo.load(run.path)


@pytest.fixture
def fine_tune_run(train_only, format_1_runs, tmp_path):
    """Trains from a stored run into `tmp_path / "run"`. `data` is a path, or a template for 20 numbered examples."""

    def run_command(recipe, name, data, *options):
        if isinstance(data, str):
            (tmp_path / "data.txt").write_text("".join(data.format(index) for index in range(20)), encoding="utf-8")
            data = tmp_path / "data.txt"
        return train_only(recipe, "--init", format_1_runs / name, "--data", data, "--out", tmp_path / "run", *options)

    return run_command


def compute_max_difference(before, after):
    return max(np.abs(after[key] - array).max() for key, array in before.items())


@pytest.mark.parametrize(
    ("recipe", "name", "data", "copied_files"),
    [
        ("show-attend-tell", "caption", None, ["vocabulary.model", "backbone.keras"]),
        ("transformer", "transformer", "19{}\tnineteen\n", ["vocabulary.model"]),
        ("deep-att", "srl", "0 Go {} ||| B-V B-ARG1\n", []),
    ],
)
def test_init_restores_weights_and_vocabulary_with_new_optimizer(
    recipe,
    name,
    data,
    copied_files,
    fine_tune_run,
    format_1_runs,
    image_directory,
    read_checkpoint,
    read_weights,
    tmp_path,
):
    options = ["--steps=1", "--set=learning_rate=1e-3", "--set=dropout=0.4"]
    result = fine_tune_run(recipe, name, data or image_directory, *options)
    assert result.status == 0, result.err
    initial = RunDirectory(format_1_runs / name)
    run = RunDirectory(tmp_path / "run")
    assert all((initial.path / file).read_bytes() == (run.path / file).read_bytes() for file in copied_files)
    if name == "srl":  # words.json is rewritten in the current format.
        old, new = (json.loads((directory.path / "words.json").read_text()) for directory in (initial, run))
        assert new == old | {"format": new["format"]}
    assert load_recipe(run).model == load_recipe(initial).model | {"dropout": 0.4}
    checkpoint = read_checkpoint(run.path)
    # Adam's first step changes a weight by at most about the learning rate.
    assert 0 < compute_max_difference(read_weights(initial.path), checkpoint) < 1.2e-3
    assert checkpoint["optimizer/vars/0"] == CheckpointManager(run).step == 1


@pytest.mark.parametrize(
    ("recipe", "name", "data"),
    [("transformer", "transformer", "{}\t猫\n"), ("deep-att", "srl", "0 Go {} ||| B-V B-NEW\n")],
)
def test_init_appends_new_characters_and_labels(
    recipe, name, data, fine_tune_run, format_1_runs, read_weights, tmp_path
):
    result = fine_tune_run(recipe, name, data, "--steps=1", "--set=learning_rate=1e-9")
    assert result.status == 0, result.err
    before = read_weights(format_1_runs / name)
    after = read_weights(tmp_path / "run")
    assert any(after[key].size > array.size for key, array in before.items())
    for key, array in before.items():
        np.testing.assert_allclose(after[key][tuple(map(slice, array.shape))], array, atol=1e-6)
    pipeline = zoo.load(tmp_path / "run").pipeline
    if name == "srl":
        assert pipeline.labels[-2:] == ["B-NEW", "I-NEW"]
    else:
        assert pipeline.tokenizer.detokenize(pipeline.tokenizer.encode_to_padded_ids(tf.constant(["19 猫"]))) == "19 猫"


def test_self_critical_objective_rewards_hypothesis_matching_reference(format_1_runs, image_directory):
    pipeline = zoo.load(format_1_runs / "caption", beam=2).pipeline
    source = pipeline.preprocessor(tf.constant([(image_directory / "0.png").read_bytes()]))
    token_ids = pipeline.generate_tokens(pipeline.model.encode(source), tf.constant([8])).token_ids[0]
    _, second_caption = (text.decode() for text in pipeline.tokenizer.detokenize(token_ids).numpy())
    objective = SelfCriticalObjective(pipeline, [["unlike any other"], [second_caption]], max_length=8)
    batch = objective.generate_scored_captions({"source": source, "image_index": tf.constant([1])})
    assert pipeline.tokenizer.detokenize(batch["target"])[1].numpy().decode() == second_caption
    [[first_reward, second_reward]] = batch["reward"].numpy()
    assert second_reward > first_reward


def test_self_critical_reward_penalizes_incomplete_caption():
    references = [["a dog runs in a park", "a dog runs"], ["two cats sleep"]]
    objective = SelfCriticalObjective(None, references, max_length=8)
    captions = np.array([b"A dog runs.", b"a dog runs in a"], object)
    [[complete_reward, incomplete_reward]] = objective.compute_rewards(np.array([0]), captions)
    assert complete_reward > incomplete_reward


def test_self_critical_training_updates_weights(fine_tune_run, image_directory, format_1_runs, read_weights, tmp_path):
    options = [f"--set={setting}" for setting in ("self_critical=true", "max_length=64", "beam=12", "weight_decay=0")]
    arguments = ["show-attend-tell", "caption", image_directory, *options]
    assert "beam of at least 2" in fine_tune_run(*arguments, "--set=beam=1").err
    result = fine_tune_run(*arguments, "--steps=1")
    assert result.status == 0, result.err
    assert compute_max_difference(read_weights(format_1_runs / "caption"), read_weights(tmp_path / "run")) > 0


@pytest.mark.parametrize(
    ("recipe", "name", "data", "options", "message"),
    [
        ("bahdanau", "transformer", "{}\ta\n", [], "is a Transformer model, and the recipe is for a Bahdanau"),
        (
            "transformer",
            "transformer",
            "{}\ta\n",
            ["--set=heads=1"],
            "model.heads = 4, which cannot change with --init",
        ),
        (
            "luong-global",
            "luong",
            "{}\ta\n",
            ["--set=centre_scale=0.5"],
            "model.centre_scale = 1.0, which cannot change",
        ),
        ("deep-att", "srl", "a{} B-ARG0\n\n", [], "requires predicates, but"),
        ("deep-att", "srl/checkpoints", "", [], "is not a run directory"),
    ],
)
def test_init_rejects_incompatible_arguments(recipe, name, data, options, message, fine_tune_run):
    result = fine_tune_run(recipe, name, data, *options)
    assert result.status == 2, result.err
    assert message in result.err


@pytest.mark.parametrize("name", ["bahdanau", "luong", "transformer", "srl"])
def test_run_of_format_1_resumes_from_stored_weights_and_step(
    name, copy_run, train_only, read_checkpoint, read_weights
):
    run = RunDirectory(copy_run(name))
    initial_keys = read_checkpoint(run.path).keys()
    initial_weights = read_weights(run.path)
    result = train_only(run.recipe_file, "--out", run.path, "--steps=300", "--minutes=0", "--set=compile=false")
    assert "saved at step 31" in result.err, result.err
    checkpoint = read_checkpoint(run.path)
    assert checkpoint["optimizer/vars/0"] == 31
    assert checkpoint.keys() == initial_keys
    assert compute_max_difference(initial_weights, checkpoint) < 0.05
