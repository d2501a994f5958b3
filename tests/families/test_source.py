"""Each field of a checkpoint that changes its output is implemented or rejected."""

import json

import pytest

import zoo
from tests.families.tiny_checkpoints import BERT_VOCABULARY, WEIGHTS_FILE
from zoo.families.source import PretrainedSource


@pytest.mark.parametrize(
    ("tokenizer_config", "expected_token"),
    [
        ({}, "Dog"),
        ({"tokenizer_class": "PreTrainedTokenizerFast", "do_lower_case": True}, "Dog"),
        ({"tokenizer_class": "BertTokenizer", "do_lower_case": True}, "dog"),
    ],
)
def test_tokenizer_json_normalizer_determines_casing(tokenizer_config, expected_token, bert, copy_checkpoint, tmp_path):
    vocabulary = {token: token_id for token_id, token in enumerate([*BERT_VOCABULARY, "Dog"])}
    tokenizer = {
        "model": {"vocab": vocabulary},
        "normalizer": {"type": "BertNormalizer", "lowercase": False},
        "post_processor": {"type": "BertProcessing"},
    }
    original = PretrainedSource(str(copy_checkpoint(bert, tokenizer=tokenizer, tokenizer_config=tokenizer_config)))
    original.copy_to(tmp_path / "copy", is_frozen=False)
    for source in (original, PretrainedSource("deleted", tmp_path / "copy")):
        assert source.load_tokenizer().tokenize_string("Dog") == [vocabulary[expected_token]]


@pytest.mark.parametrize(
    ("family", "files", "message"),
    [
        ("bert", {"config": {"quantization_config": {"bits": 4}}}, "quantization_config"),
        ("bert", {"config": {"auto_map": {"AutoModel": "custom.Model"}}}, "auto_map"),
        ("bert", {"tokenizer_config": {"tokenizer_class": "BertJapaneseTokenizer"}}, "BertJapaneseTokenizer"),
        ("bert", {"tokenizer": {"model": {"vocab": {}}, "normalizer": {"type": "NFKC"}}}, "type = NFKC"),
        ("t5", {"generation_config": {"repetition_penalty": 2.5}}, "repetition_penalty = 2.5"),
        ("t5", {"config": {"dense_act_fn": "silu"}}, "dense_act_fn = silu"),
        ("whisper", {"config": {"activation_function": "relu"}}, "activation_function = relu"),
        ("whisper", {"preprocessor_config": {"hop_length": 320}}, "hop_length = 320"),
        ("whisper", {"generation_config": {"forced_decoder_ids": [[1, 5]]}}, "forced_decoder_ids"),
    ],
    ids=range(9),
)
def test_unsupported_field_is_rejected_by_name(family, files, message, copy_checkpoint, request):
    directory = copy_checkpoint(request.getfixturevalue(family), **files)
    with pytest.raises(zoo.InputError, match=message):
        zoo.load(directory)


def test_checkpoint_for_other_task_is_rejected_with_hint(t5, cli):
    assert "Use the recipe t5" in cli("train", "transformer", "--init", t5.directory).err
    assert "for `zoo translate`" in cli("label", "--model", t5.directory).err


def test_checkpoint_without_safetensors_is_rejected(t5, copy_checkpoint, cli):
    directory = copy_checkpoint(t5)
    (directory / WEIGHTS_FILE).rename(directory / "pytorch_model.bin")
    assert "has no safetensors" in cli("translate", "--model", directory).err


@pytest.mark.parametrize("command", [["translate", "--model"], ["train", "--init"]], ids=["translate", "train"])
def test_unregistered_model_type_error_lists_supported_types(command, cli, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "gpt2"}))
    assert "is a gpt2 model. The supported model types are bert, distilbert" in cli(*command, tmp_path).err
