from functools import partial

import keras
import numpy as np
import pytest

from training.engine.optimizer import Muon, compute_learning_rate
from training.recipes import read_recipe
from training.runs.averaging import list_steps_to_average
from zoo.config.parsing import parse_recipe


def make_recipe(name="transformer", **overrides):
    return parse_recipe(read_recipe(name), name, overrides)


def test_muon_without_kernels_matches_clipped_adamw():
    weights = []
    for make_optimizer in (partial(Muon, [], 1.0), partial(keras.optimizers.AdamW, global_clipnorm=1.0)):
        optimizer = make_optimizer(learning_rate=0.1, weight_decay=0.3, beta_2=0.9, epsilon=1e-2)
        weights.append(keras.Variable(np.ones((2, 3), "float32")))
        for gradient in np.random.default_rng(0).normal(size=(5, 2, 3)).astype("float32"):
            optimizer.apply([keras.ops.convert_to_tensor(gradient)], weights[-1:])
    np.testing.assert_allclose(weights[0].numpy(), weights[1].numpy(), atol=1e-6)


def test_muon_matches_svd_reference_for_kernels_and_adam_for_other_weights():
    rng = np.random.default_rng(0)
    shapes = [(3, 5), (5, 3), (3, 5), (5, 3)]
    names = ["kernel", "kernel", "kernel", "embeddings"]
    weights = [keras.Variable(np.zeros(shape, "float32"), name=name) for shape, name in zip(shapes, names, strict=True)]
    adam_weight = keras.Variable(np.zeros((5, 3), "float32"))
    muon = Muon(weights[:3], 1e9, learning_rate=0.1, weight_decay=0.0)
    adam = keras.optimizers.Adam(0.1)
    muon.build(weights)
    momentums = [0.0] * 3
    expected = [0.0] * 3
    for _ in range(3):
        gradients = [rng.normal(size=shape).astype("float32") for shape in shapes]
        muon.apply(list(map(keras.ops.convert_to_tensor, gradients)), weights)
        adam.apply([keras.ops.convert_to_tensor(gradients[3])], [adam_weight])
        for i in range(3):
            momentums[i] = 0.95 * momentums[i] + gradients[i]
            u, s, v = np.linalg.svd(0.95 * momentums[i] + gradients[i], full_matrices=False)
            s /= np.linalg.norm(s)
            for _ in range(4):
                s = 3.4445 * s - 4.775 * s**3 + 2.0315 * s**5
            expected[i] -= 0.1 * 0.2 * 5**0.5 * (u * s) @ v
    for weight, value in zip(weights, [*expected, adam_weight.numpy()], strict=True):
        np.testing.assert_allclose(weight.numpy(), value, atol=1e-5)


def test_linear_schedule_warms_up_and_decays_to_nonzero_rate():
    recipe = make_recipe(steps=10, warmup=0.2, learning_rate=8.0)
    assert [compute_learning_rate(recipe, step) for step in range(10)] == [4, 8, 8, 7, 6, 5, 4, 3, 2, 1]


@pytest.mark.parametrize("step", [1, 500, 4000, 100000])
def test_inverse_sqrt_schedule_matches_paper_equation_3(step):
    expected = 512**-0.5 * min(step**-0.5, step * 4000**-1.5)
    recipe = make_recipe("transformer-paper", steps=100_000)
    assert compute_learning_rate(recipe, step - 1) == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize(
    ("steps", "count", "expected"), [(1000, 3, [600, 800, 1000]), (450, 9, [200, 400, 450]), (1000, 1, [1000])]
)
def test_list_steps_to_average_returns_last_checkpoints(steps, count, expected):
    assert list_steps_to_average(make_recipe(average_checkpoints=count), steps) == expected
