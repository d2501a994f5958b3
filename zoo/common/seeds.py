import random
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def use_seed(seed: int) -> Iterator[None]:
    """Seeds Python's generator, from which Keras seeds new weights, and restores its state on exit."""
    previous_state = random.getstate()
    random.seed(seed)
    try:
        yield
    finally:
        random.setstate(previous_state)
