"""Prints the relative error of one update in several configurations, against a single device in float32."""

import json
from functools import partial

import keras
import numpy as np
import tensorflow as tf

from training.data.batches import BucketBatchSampler, Examples
from training.engine.trainer import Trainer
from training.objectives.likelihood import compute_likelihood_loss
from training.recipes import read_recipe
from zoo.config.parsing import parse_recipe
from zoo.models import ShowAttendTell

SOURCES = np.random.default_rng(0).normal(size=(5, 2, 2, 4)).astype("float32")
TARGETS = np.array([[4, 5, 6, 3], [5, 3, 0, 0], [6, 6, 3, 0], [4, 3, 0, 0], [7, 4, 5, 3]], "int32")


def load_batch(indices, shape):
    target = np.resize(TARGETS[indices].T, (shape.target_length, len(indices))).T
    return {"source": SOURCES[indices], "target": np.where(indices[:, None] >= 0, target, 0)}


def compute_momentum(batch_size, strategy, precision="float32", **settings):
    """Adam's first moment after one step. Unlike the update, it is proportional to the gradient."""
    keras.utils.set_random_seed(0)
    keras.config.set_dtype_policy(precision)
    overrides = {"steps": 1, "precision": precision, "clip_norm": 1e9} | settings
    recipe = parse_recipe(read_recipe("show-attend-tell"), "", overrides)
    with strategy.scope():
        model = ShowAttendTell(8, units=4, embedding=4, attention_units=4, dropout=0.0)
        model.build({"source": SOURCES.shape})
    lengths = np.count_nonzero(TARGETS[:batch_size], axis=1)
    examples = Examples(np.tile((1, 0, 4), (batch_size, 1)), lengths, load_batch)
    sampler = BucketBatchSampler(examples, recipe.batch_tokens)
    trainer = Trainer(model, partial(compute_likelihood_loss, smoothing=0.1), sampler, recipe, strategy)
    next(trainer.iterate_steps(0))
    momenta = [variable for variable in trainer.optimizer.variables if "momentum" in variable.name]
    return np.concatenate([variable.numpy().ravel() for variable in momenta])


def compute_relative_error(actual, expected):
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def main():
    [cpu] = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    single = tf.distribute.get_strategy()
    mirrored = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    reference = compute_momentum(5, single)
    clipped_reference = 0.1 * 0.01 * reference / np.linalg.norm(reference)  # (1 - beta_1) * clip_norm * direction
    accumulation = {"batch_tokens": 20, "device_tokens": 5}
    cases = {
        "5 rows on 2 replicas, compiled": (compute_momentum(5, mirrored, compile=True), reference),
        "1 row on 2 replicas": (compute_momentum(1, mirrored), compute_momentum(1, single)),
        "4 micro-batches, compiled": (compute_momentum(5, single, compile=True, **accumulation), reference),
        "clipped on 2 replicas": (compute_momentum(5, mirrored, clip_norm=0.01), clipped_reference),
        "float16 micro-batches on 2 replicas": (
            compute_momentum(5, mirrored, "mixed_float16", **accumulation),
            reference,
        ),
        "float16 with muon on 2 replicas": (
            compute_momentum(5, mirrored, "mixed_float16", optimizer="muon"),
            compute_momentum(5, single, optimizer="muon"),
        ),
    }
    print(json.dumps({name: compute_relative_error(*pair) for name, pair in cases.items()}))


if __name__ == "__main__":
    main()
