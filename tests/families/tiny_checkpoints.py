"""Tiny random checkpoints in the hub's layout. `make check-pretrained` compares real ones with transformers."""

import io
import json
import string
from pathlib import Path
from typing import NamedTuple

import numpy as np
import sentencepiece
from safetensors.numpy import save_file

from zoo.tokenizers.byte_pair_tokenizer import CHARACTER_BYTES

WIDTH = 8
HEAD_COUNT = 2
FEED_FORWARD_WIDTH = 6
WEIGHTS_FILE = "m.safetensors"  # A single weights file may have any name.
ALPHANUMERICS = string.ascii_lowercase + string.digits
BERT_VOCABULARY = [
    *["[PAD]", "[UNK]", "[CLS]", "[SEP]"],
    *ALPHANUMERICS,
    *string.punctuation,
    *(f"##{character}" for character in ALPHANUMERICS),
    *["the", "dog", "cat", "chase", "cafe", "北", "京"],
]


class TinyCheckpoint(NamedTuple):
    directory: Path
    weights: dict[str, np.ndarray]  # by key, without the family's prefix


def write_json(path, content):
    path.write_text(json.dumps(content))


def write_checkpoint(directory, config, shapes, prefix=""):
    rng = np.random.default_rng(0)
    weights = {key: rng.normal(0, 0.4, shape).astype("float32") for key, shape in shapes.items()}
    weights |= {key: weight + 1 for key, weight in weights.items() if key.lower().endswith("norm.weight")}
    prefixed = {key if key.startswith("classifier") else prefix + key: weight for key, weight in weights.items()}
    save_file(prefixed, directory / WEIGHTS_FILE)
    write_json(directory / "config.json", config)
    return TinyCheckpoint(directory, weights)


def get_weight_shapes(modules):
    return {f"{key}.weight": shape for key, shape in modules.items()}


def get_bias_shapes(modules):
    return {f"{key}.bias": shape[:1] for key, shape in modules.items()}


def write_bert(directory, prefix="bert.", head_modules=(), **fields):
    """Two layers and 24 positions. By default it has a tagging head whose scheme lets I start a span."""
    (directory / "vocab.txt").write_text("\n".join(BERT_VOCABULARY) + "\n", encoding="utf-8")
    modules = {"embeddings.LayerNorm": (WIDTH,), **dict(head_modules or {"classifier": (3, WIDTH)})}
    for block in ("encoder.layer.0", "encoder.layer.1"):
        for projection in ("self.query", "self.key", "self.value", "output.dense"):
            modules[f"{block}.attention.{projection}"] = (WIDTH, WIDTH)
        modules[f"{block}.intermediate.dense"] = (FEED_FORWARD_WIDTH, WIDTH)
        modules[f"{block}.output.dense"] = (WIDTH, FEED_FORWARD_WIDTH)
        modules[f"{block}.attention.output.LayerNorm"] = (WIDTH,)
        modules[f"{block}.output.LayerNorm"] = (WIDTH,)
    shapes = get_weight_shapes(modules) | get_bias_shapes(modules)
    for table, row_count in {"word": len(BERT_VOCABULARY), "position": 24, "token_type": 2}.items():
        shapes[f"embeddings.{table}_embeddings.weight"] = (row_count, WIDTH)
    config = {
        "model_type": "bert",
        "architectures": ["BertForTokenClassification"],
        "vocab_size": len(BERT_VOCABULARY),
        "hidden_size": WIDTH,
        "num_attention_heads": HEAD_COUNT,
        "intermediate_size": FEED_FORWARD_WIDTH,
        "num_hidden_layers": 2,
        "max_position_embeddings": 24,
        "id2label": {"0": "I-PLACE", "1": "I-PERSON", "2": "O"},
    }
    return write_checkpoint(directory, config | fields, shapes, prefix)


def train_t5_tokenizer():
    model_file = io.BytesIO()
    sentencepiece.set_min_log_level(2)
    texts = iter(["the dog chased a cat", "copy: 0 1 2 3 4 5 6 7 8 9"] * 9)
    special_ids = {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=texts, model_writer=model_file, vocab_size=40, hard_vocab_limit=False, **special_ids
    )
    return model_file.getvalue()


def write_t5(directory, is_flan=False):
    """Two layers, where heads * d_kv differs from d_model. Flan-T5 has a gated feed-forward layer and an `lm_head`."""
    (directory / "spiece.model").write_bytes(train_t5_tokenizer())
    attention = dict.fromkeys("qkv", (6, WIDTH)) | {"o": (WIDTH, 6)}
    feed_forward = dict.fromkeys(["wi_0", "wi_1"] if is_flan else ["wi"], (5, WIDTH)) | {"wo": (WIDTH, 5)}
    sublayers = {
        "encoder": {"SelfAttention": attention, "DenseReluDense": feed_forward},
        "decoder": {"SelfAttention": attention, "EncDecAttention": attention, "DenseReluDense": feed_forward},
    }
    modules = dict.fromkeys(["shared", "lm_head"] if is_flan else ["shared"], (44, WIDTH))
    for side in ("encoder", "decoder"):
        modules[f"{side}.final_layer_norm"] = (WIDTH,)
        modules[f"{side}.block.0.layer.0.SelfAttention.relative_attention_bias"] = (8, HEAD_COUNT)
        for block_index in range(2):
            for index, (sublayer, projections) in enumerate(sublayers[side].items()):
                prefix = f"{side}.block.{block_index}.layer.{index}"
                modules |= {f"{prefix}.{sublayer}.{name}": shape for name, shape in projections.items()}
                modules[f"{prefix}.layer_norm"] = (WIDTH,)
    config = {
        "model_type": "t5",
        "architectures": ["T5ForConditionalGeneration"],
        "num_layers": 2,
        "d_model": WIDTH,
        "num_heads": HEAD_COUNT,
        "d_kv": 3,
        "d_ff": 5,
        "relative_attention_num_buckets": 8,
        "relative_attention_max_distance": 10,
    }
    if is_flan:
        config |= {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}
    return write_checkpoint(directory, config, get_weight_shapes(modules))


def write_whisper(directory):
    """One layer, a three-second window, two languages, and a token for each byte and for three merges."""
    merges = ["Ġ d", "Ġd o", "Ġ r"]
    tokens = [*CHARACTER_BYTES, *(merge.replace(" ", "") for merge in merges), "<|endoftext|>"]
    write_json(directory / "vocab.json", {token: token_id for token_id, token in enumerate(tokens)})
    (directory / "merges.txt").write_text("\n".join(["#version", *merges]), encoding="utf-8")
    generation_config = {
        "eos_token_id": 259,
        "decoder_start_token_id": 260,
        "lang_to_id": {"<|en|>": 261, "<|de|>": 262},
        "task_to_id": {"transcribe": 263},
        "no_timestamps_token_id": 265,
        "suppress_tokens": [ord("("), ord("#")],
    }
    write_json(directory / "generation_config.json", generation_config)
    config = {
        "model_type": "whisper",
        "architectures": ["WhisperForConditionalGeneration"],
        "vocab_size": 268,
        "d_model": WIDTH,
        "num_mel_bins": 20,
        "max_source_positions": 150,
        "max_target_positions": 40,
    }
    modules = {"encoder.conv1": (WIDTH, 20, 3), "encoder.conv2": (WIDTH, WIDTH, 3)}
    for side, attentions in (("encoder", ["self_attn"]), ("decoder", ["self_attn", "encoder_attn"])):
        config |= {f"{side}_layers": 1, f"{side}_attention_heads": HEAD_COUNT, f"{side}_ffn_dim": FEED_FORWARD_WIDTH}
        block = {f"{kind}.{name}_proj": (WIDTH, WIDTH) for kind in attentions for name in ("q", "k", "v", "out")}
        block |= {f"{kind}_layer_norm": (WIDTH,) for kind in (*attentions, "final")}
        block |= {"fc1": (FEED_FORWARD_WIDTH, WIDTH), "fc2": (WIDTH, FEED_FORWARD_WIDTH)}
        modules |= {f"{side}.layers.0.{name}": shape for name, shape in block.items()}
        modules[f"{side}.layer_norm"] = (WIDTH,)
    tables = {
        "encoder.embed_positions": (150, WIDTH),
        "decoder.embed_positions": (40, WIDTH),
        "decoder.embed_tokens": (268, WIDTH),
    }
    return write_checkpoint(directory, config, get_bias_shapes(modules) | get_weight_shapes(modules | tables), "model.")


def write_siglip(directory):
    """One layer over 4x4 patches of 8x8 pixels."""
    block = "encoder.layers.0"
    modules = {"embeddings.patch_embedding": (WIDTH, 3, 8, 8), "head.attention.out_proj": (WIDTH, WIDTH)}
    modules |= {f"{block}.self_attn.{name}_proj": (WIDTH, WIDTH) for name in ("q", "k", "v", "out")}
    for prefix in (block, "head"):
        modules[f"{prefix}.mlp.fc1"] = (FEED_FORWARD_WIDTH, WIDTH)
        modules[f"{prefix}.mlp.fc2"] = (WIDTH, FEED_FORWARD_WIDTH)
    for norm in (f"{block}.layer_norm1", f"{block}.layer_norm2", "post_layernorm", "head.layernorm"):
        modules[norm] = (WIDTH,)
    shapes = {
        **get_weight_shapes(modules),
        **get_bias_shapes(modules),
        "embeddings.position_embedding.weight": (16, WIDTH),
        "head.probe": (1, 1, WIDTH),
        "head.attention.in_proj_weight": (3 * WIDTH, WIDTH),
        "head.attention.in_proj_bias": (3 * WIDTH,),
    }
    vision_config = {
        "hidden_size": WIDTH,
        "intermediate_size": FEED_FORWARD_WIDTH,
        "num_hidden_layers": 1,
        "num_attention_heads": HEAD_COUNT,
        "image_size": 32,
        "patch_size": 8,
    }
    write_json(directory / "preprocessor_config.json", {"image_mean": [0.5] * 3, "image_std": [0.5] * 3})
    config = {"model_type": "siglip", "vision_config": vision_config}
    return write_checkpoint(directory, config, shapes, "vision_model.")
