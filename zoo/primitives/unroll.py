"""The time loop of every recurrent layer."""

from collections.abc import Callable
from typing import Any

import keras
from keras import ops, tree

from zoo.common.types import Tensor
from zoo.primitives.keras_internals import run_rnn_loop


def unroll_steps(step: Callable[[Tensor, Any], tuple[Any, Any]], inputs: Tensor, state: Any) -> tuple[Any, Any]:
    """Runs `step(inputs at t, state) -> (outputs at t, state)` over `inputs` [B, T, ...].

    Returns:
        The nested outputs, each [B, T, ...], and the last state.
    """
    if keras.backend.backend() != "tensorflow":
        # A seed cannot advance inside JAX's loop, so every step would get the same random numbers.
        outputs = []
        for x in ops.unstack(inputs, axis=1):
            output, state = step(x, state)
            outputs.append(output)
        return tree.map_structure(lambda *steps: ops.stack(steps, axis=1), *outputs), state

    def run_flat_step(x: Tensor, flat_state: list[Tensor]) -> tuple[Any, list[Tensor]]:
        outputs, new_state = step(x, tree.pack_sequence_as(state, flat_state))
        return outputs, tree.flatten(new_state)

    # XLA cannot compile TensorFlow's gradient of `ops.scan`.
    outputs, flat_state = run_rnn_loop(run_flat_step, inputs, tree.flatten(state))
    return outputs, tree.pack_sequence_as(state, flat_state)


def unroll_masked_steps(
    step: Callable[[Tensor, Tensor, Any], tuple[Any, Any]], inputs: Tensor, mask: Tensor, state: Any
) -> tuple[Any, Any]:
    """`unroll_steps` over `inputs` [B, T, D] for `step(inputs at t, mask at t, state)`, where `mask` is [B, T]."""
    # The loop takes one input, so the mask becomes its last feature.
    inputs = ops.concatenate([inputs, ops.cast(mask[..., None], inputs.dtype)], axis=-1)
    return unroll_steps(lambda x, state: step(x[:, :-1], x[:, -1:] > 0, state), inputs, state)


def select_state(is_token: Tensor, new_state: Any, old_state: Any) -> Any:
    """`new_state` in the rows where `is_token` [B, 1] is true, so that padding never changes a state."""

    def select_rows(new: Tensor, old: Tensor) -> Tensor:
        return ops.where(is_token[:, 0] if len(new.shape) == 1 else is_token, new, old)

    return tree.map_structure(select_rows, new_state, old_state)
