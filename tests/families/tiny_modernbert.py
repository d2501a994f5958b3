from safetensors.numpy import save_file

from tests.families.tiny_checkpoints import (
    FEED_FORWARD_WIDTH,
    HEAD_COUNT,
    WEIGHTS_FILE,
    WIDTH,
    get_weight_shapes,
    write_checkpoint,
    write_json,
)
from zoo.common.types import SpecialIds
from zoo.tokenizers.byte_pair_tokenizer import CHARACTER_BYTES

VOCABULARY = [*CHARACTER_BYTES, "Ġd", "  "]
ADDED_TOKENS = ["[UNK]", "[CLS]", "[SEP]", "[PAD]", "[unused0]"]
SPECIAL_IDS = SpecialIds(pad=261, unknown=258, start=259, end=260)
CONFIG = {
    "model_type": "modernbert",
    "vocab_size": 263,
    "hidden_size": WIDTH,
    "num_attention_heads": HEAD_COUNT,
    "intermediate_size": FEED_FORWARD_WIDTH,
    "num_hidden_layers": 2,
    "local_attention": 4,
    "global_rope_theta": 400.0,
    "local_rope_theta": 9.0,
    "architectures": ["ModernBertForMaskedLM"],
    "id2label": {"0": "B-PLACE", "1": "B-PERSON", "2": "O"},
}


def write_modernbert(directory, **fields):
    """A global and a local layer, and a head with three labels."""
    tokens = enumerate(["  ", *ADDED_TOKENS], start=len(VOCABULARY) - 1)
    tokenizer = {
        "model": {"vocab": {token: id_ for id_, token in enumerate(VOCABULARY)}, "merges": ["Ġ d"]},
        "added_tokens": [{"id": id_, "content": token, "special": token.isupper()} for id_, token in tokens],
    }
    write_json(directory / "tokenizer.json", tokenizer)
    modules = {"embeddings.tok_embeddings": (263, WIDTH), "head.dense": (WIDTH, WIDTH), "classifier": (3, WIDTH)}
    modules |= dict.fromkeys(["embeddings.norm", "layers.1.attn_norm", "final_norm", "head.norm"], (WIDTH,))
    for block in ("layers.0", "layers.1"):
        modules |= {f"{block}.attn.Wqkv": (3 * WIDTH, WIDTH), f"{block}.attn.Wo": (WIDTH, WIDTH)}
        modules |= {f"{block}.mlp.Wi": (2 * FEED_FORWARD_WIDTH, WIDTH), f"{block}.mlp.Wo": (WIDTH, FEED_FORWARD_WIDTH)}
        modules[f"{block}.mlp_norm"] = (WIDTH,)
    checkpoint = write_checkpoint(directory, CONFIG | fields, get_weight_shapes(modules) | {"classifier.bias": (3,)})
    keys = {key: key if key.startswith(("head", "classifier")) else f"model.{key}" for key in checkpoint.weights}
    save_file({keys[key]: weight for key, weight in checkpoint.weights.items()}, directory / WEIGHTS_FILE)
    return checkpoint
