from functools import partial

import numpy as np
import pytest
import tensorflow as tf

from zoo.common.types import SpecialIds
from zoo.models import Transformer

_, _, START, END = SpecialIds()
WIDTH = 8
HEADS = 2
SOURCE = [4, 5, 6, 7, END]
TARGET = [8, 9, END]


def apply_layer_norm(layer, x):
    gain, bias = layer.get_weights()
    return gain * (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) + bias


def apply_feed_forward(layer, x):
    w1, b1 = layer.expand.get_weights()
    w2, b2 = layer.contract.get_weights()
    return np.maximum(0, x @ w1 + b1) @ w2 + b2


def project_heads(layer, x):
    return np.array(np.split(x @ layer.kernel.numpy(), HEADS, axis=-1))


class ReferenceTransformer:
    """The paper's equations in NumPy, for one sentence. `maps` collects each kind of attention by layer."""

    def __init__(self, model, pre_norm):
        self.model = model
        self.pre_norm = pre_norm
        self.table = model.decoder.lexicon.embeddings.numpy()
        self.maps = {"encoder": [], "decoder": [], "cross": []}

    def compute_logits(self, source, target):
        memory = self.apply_stack(self.model.encoder, source, "encoder")
        features = self.apply_stack(self.model.decoder, [START, *target[:-1]], "decoder", memory)
        return features @ self.table.T + self.model.decoder.lexicon.bias.numpy()

    def embed_tokens(self, token_ids):
        angles = np.arange(len(token_ids))[:, None] / 10000 ** (np.arange(0, WIDTH, 2) / WIDTH)
        sinusoids = np.stack([np.sin(angles), np.cos(angles)], axis=-1).reshape(-1, WIDTH)
        return self.table[token_ids] * np.sqrt(WIDTH) + sinusoids

    def apply_stack(self, stack, token_ids, kind, memory=None):
        x = self.embed_tokens(token_ids)
        for block in stack.blocks:
            sublayers = [partial(self.apply_attention, block.self_attention, kind)]
            if memory is not None:
                sublayers.append(partial(self.apply_attention, block.cross_attention, "cross", memory=memory))
            sublayers.append(partial(apply_feed_forward, block.feed_forward))
            for residual, sublayer in zip(block.residuals, sublayers, strict=True):
                if self.pre_norm:
                    x = x + sublayer(apply_layer_norm(residual.norm, x))
                else:
                    x = apply_layer_norm(residual.norm, x + sublayer(x))
        return apply_layer_norm(stack.last_norm, x) if self.pre_norm else x

    def apply_attention(self, layer, kind, x, memory=None):
        memory = x if memory is None else memory
        queries = project_heads(layer.from_query, x)
        keys = project_heads(layer.from_key, memory)
        values = project_heads(layer.from_value, memory)
        exp_scores = np.exp(queries @ keys.swapaxes(1, 2) / np.sqrt(WIDTH / HEADS))
        if kind == "decoder":
            exp_scores = np.tril(exp_scores)
        weights = exp_scores / exp_scores.sum(-1, keepdims=True)
        self.maps[kind].append(weights)
        return np.concatenate(weights @ values, axis=-1) @ layer.to_output.kernel.numpy()


@pytest.mark.parametrize("pre_norm", [False, True])
def test_logits_and_attention_maps_match_paper_equations(pre_norm):
    model = Transformer(10, WIDTH, feed_forward=6, heads=HEADS, layers=3, encoder_layers=2, pre_norm=pre_norm)
    batch = {"source": tf.constant([[*SOURCE, 0]]), "target": tf.constant([[*TARGET, 0]])}
    model(batch)
    rng = np.random.default_rng(0)
    model.set_weights([weight + rng.normal(0, 0.2, weight.shape) for weight in model.get_weights()])

    reference = ReferenceTransformer(model, pre_norm)
    np.testing.assert_allclose(model(batch)[0, :-1], reference.compute_logits(SOURCE, TARGET), atol=1e-4)
    memory = model.encode(batch["source"])
    maps = model.compute_attention_maps(memory, batch["target"])
    for kind, weights in reference.maps.items():
        padded = np.pad(weights, ((0, 0), (0, 0), (0, 1), (0, 1)))
        np.testing.assert_allclose(maps[f"{kind}_attention"][0], padded, atol=1e-4)
    np.testing.assert_allclose(maps["attention"][0], np.mean(maps["cross_attention"][0, -2], axis=0), atol=1e-6)
