"""The training step with XLA, compared with the same step without it."""

from functools import partial

import keras
import numpy as np
import pytest
import tensorflow as tf

from training.data.batches import BucketBatchSampler, Examples
from training.engine.hardware import should_compile
from training.engine.trainer import Trainer
from training.objectives.likelihood import compute_likelihood_loss
from training.objectives.r_drop import compute_r_drop_loss
from training.recipes import load_data_recipe
from zoo.models import Bahdanau, Luong, ShowAttendTell, Transformer

VOCABULARY_SIZE = 300
TOKEN_IDS = np.random.default_rng(0).integers(4, VOCABULARY_SIZE, (40, 12), "int32")
WIDTH = 64  # large enough for XLA to run the matrix products with oneDNN
MODELS = {
    "transformer": partial(Transformer, width=WIDTH, feed_forward=WIDTH, layers=1, encoder_layers=1),
    "bahdanau": partial(Bahdanau, units=WIDTH, encoder_units=WIDTH, embedding=WIDTH, maxout_units=WIDTH),
    "local-p": partial(Luong, units=WIDTH, embedding=WIDTH, scope="local-p", encoder="reversed", dropout=0.0),
    "hard": partial(ShowAttendTell, units=WIDTH, embedding=WIDTH, hard=True, expectation_chance=1.0),
}


def compute_first_moments(name, uses_xla, precision):
    """The optimizer's momentum after one step, which is proportional to the clipped gradient."""
    keras.utils.set_random_seed(0)
    keras.config.set_dtype_policy(precision)
    model = MODELS[name](VOCABULARY_SIZE)
    has_image_source = name == "hard"
    model.build({"source": (None, 2, 2, 3) if has_image_source else (None, None)})

    def load_batch(indices, shape):
        target = TOKEN_IDS[indices, : shape.target_length] * (indices >= 0)[:, None]
        images = TOKEN_IDS[indices].reshape(-1, 2, 2, 3).astype("float32") / VOCABULARY_SIZE
        return {"source": images if has_image_source else TOKEN_IDS[-indices, : shape.source_length], "target": target}

    objective = partial(compute_likelihood_loss, smoothing=0.1)
    if name == "transformer":
        objective = partial(compute_r_drop_loss, smoothing=0.1, alpha=2)
    sampler = BucketBatchSampler(Examples(np.tile((1, 9, 12), (40, 1)), np.full(40, 12), load_batch), 500)
    # Muon's iterations enlarge the graph and do not depend on the model, so only the Transformer compiles them.
    optimizer = "muon" if name == "transformer" else "adamw"
    settings = {"steps": 9, "compile": uses_xla, "precision": precision, "optimizer": optimizer}
    recipe = load_data_recipe("transformer", settings)
    next(Trainer(model, objective, sampler, recipe, tf.distribute.get_strategy()).iterate_steps(0))
    momentums = [variable for variable in model.optimizer.variables if "momentum" in variable.name]
    return np.concatenate([momentum.numpy().ravel() for momentum in momentums])


@pytest.mark.parametrize(
    ("name", "precision", "tolerance"),
    [
        ("transformer", "float32", 1e-4),
        ("transformer", "mixed_bfloat16", 0.1),
        ("bahdanau", "mixed_float16", 0.05),
        ("local-p", "float32", 1e-4),
        ("hard", "mixed_bfloat16", 0.1),
    ],
)
def test_xla_step_matches_float32_gradients_without_xla(name, precision, tolerance, set_dtype_policy):
    expected = compute_first_moments(name, False, "float32")
    actual = compute_first_moments(name, True, precision)
    assert np.linalg.norm(actual - expected) < tolerance * np.linalg.norm(expected)


def test_should_compile_requires_enough_steps_and_cost_per_shape():
    assert should_compile(4000, 8, step_cost=10**9)
    assert not should_compile(200, 8, step_cost=10**11)
    assert not should_compile(4000, 8, step_cost=10**8)
    assert not should_compile(4000, 8, step_cost=10**9, trains_convolutions=True)
