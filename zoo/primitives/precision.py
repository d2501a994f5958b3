"""A temporary override of the global dtype policy, for the layers that are created under it."""

from collections.abc import Iterator
from contextlib import contextmanager

import keras


@contextmanager
def use_dtype_policy(name: str) -> Iterator[None]:
    previous_policy = keras.config.dtype_policy()
    keras.config.set_dtype_policy(name)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(previous_policy)
