"""Interpreting a Whisper checkpoint's config, generation config and feature extractor as transformers does."""

from pathlib import Path

from zoo.common.errors import InputError
from zoo.common.types import JsonDict
from zoo.families.whisper.languages import LANGUAGE_CODES
from zoo.storage import hub
from zoo.storage.hub_fields import validate_fields

ENGLISH_ONLY_VOCABULARY_SIZE = 51864


def resolve_whisper_config(directory: Path, generation: JsonDict) -> JsonDict:
    """Merges config.json and the generation config, and adds the `prompt_language` and `prompt_task` they force."""
    config = hub.read_config(directory)
    origin = f"The Whisper checkpoint in {directory}"
    validate_fields(config, {"activation_function": ["gelu"], "tie_word_embeddings": [True]}, origin)
    supported = {"n_fft": [400], "hop_length": [160], "sampling_rate": [16_000], "do_normalize": [False], "dither": [0]}
    validate_fields(hub.read_processor_config(directory, "feature_extractor"), supported, origin)

    resolved = config | {key: value for key, value in generation.items() if value is not None}
    if "no_timestamps_token_id" not in resolved:
        resolved = _read_special_tokens(directory, config["vocab_size"]) | resolved
    if resolved.get("is_multilingual") is False:
        resolved |= {"lang_to_id": {}, "task_to_id": {}}
    language, task = _resolve_prompt(resolved, origin)
    # A distilled model inherits its teacher's list, which may refer to heads that it does not have.
    alignment_heads = [
        [layer, head]
        for layer, head in resolved.get("alignment_heads") or ()
        if layer < config["decoder_layers"] and head < config["decoder_attention_heads"]
    ]
    return resolved | {"prompt_language": language, "prompt_task": task, "alignment_heads": alignment_heads}


def _read_special_tokens(directory: Path, vocabulary_size: int) -> JsonDict:
    """An older checkpoint defines its special tokens only in its tokenizer."""
    tokens_by_id = hub.read_config(directory, "tokenizer_config.json").get("added_tokens_decoder", {})
    added_tokens = hub.read_config(directory, "tokenizer.json").get("added_tokens", ())
    ids = hub.read_config(directory, "added_tokens.json")
    ids |= {token["content"]: int(token_id) for token_id, token in tokens_by_id.items()}
    ids |= {token["content"]: token["id"] for token in added_tokens}
    if "<|notimestamps|>" not in ids:
        raise InputError(
            f"{directory} defines no <|notimestamps|> token. Add the original model's generation_config.json."
        )
    language_tokens = {f"<|{code}|>" for code in LANGUAGE_CODES.values()}
    return {
        "no_timestamps_token_id": ids["<|notimestamps|>"],
        "is_multilingual": vocabulary_size != ENGLISH_ONLY_VOCABULARY_SIZE,
        "lang_to_id": {token: token_id for token, token_id in ids.items() if token in language_tokens},
        "task_to_id": {task: ids[f"<|{task}|>"] for task in ("transcribe", "translate") if f"<|{task}|>" in ids},
    }


def _resolve_prompt(config: JsonDict, origin: str) -> tuple[str, str]:
    """The language code (empty for detection) and the task. `forced_decoder_ids` applies only if neither is set."""
    codes = {token_id: token.strip("<|>") for token, token_id in config.get("lang_to_id", {}).items()}
    tasks = {token_id: task for task, token_id in config.get("task_to_id", {}).items()}
    language = str(config.get("language") or "").lower().strip("<|>")
    task = config.get("task")
    if not (language or task):
        forced_ids = [token_id for _, token_id in config.get("forced_decoder_ids") or () if token_id is not None]
        if not set(forced_ids) <= {*codes, *tasks, config["no_timestamps_token_id"]}:
            raise InputError(
                f"{origin} has forced_decoder_ids = {forced_ids}. Only a language and a task are supported."
            )
        language = next((codes[token_id] for token_id in forced_ids if token_id in codes), "")
        task = next((tasks[token_id] for token_id in forced_ids if token_id in tasks), None)
    prompt = {"language": LANGUAGE_CODES.get(language, language) or None, "task": task}
    supported = {"language": [*codes.values()] or ["en"], "task": [*tasks.values()] or ["transcribe"]}
    validate_fields(prompt, supported, origin)
    return prompt["language"] or "", task or "transcribe"
