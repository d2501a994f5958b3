"""Every use of a private TensorFlow name. The tests of control flow and of loading an export cover each."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.python.ops import script_ops


def get_loop_graphs(op: tf.Operation) -> tuple[Any, Any]:
    """The condition and the body of a `While` op."""
    return op._cond_graph, op._body_graph


def get_branch_graphs(op: tf.Operation) -> tuple[Any, Any]:
    """The true and the false branch of an `If` op."""
    return op._true_graph, op._false_graph


def register_callback[F: Callable[..., Any]](token: str, function: F) -> F:
    """Makes `PyFunc` ops with this `token` call `function`, unless the token has one already. Returns that one.

    The registry holds a weak reference, so the caller must keep the result.
    """
    registered: F = script_ops._py_funcs._funcs.setdefault(token, function)
    return registered
