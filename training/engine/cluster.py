"""The workers and devices of a training run, on tf.distribute."""

import os
import signal
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import tensorflow as tf

from zoo.common.errors import InputError

CONNECTION_ERRORS = (
    tf.errors.UnavailableError,
    tf.errors.AbortedError,
    tf.errors.CancelledError,
    tf.errors.DeadlineExceededError,
)


class Cluster:
    """This process's GPUs, and the other workers in `TF_CONFIG`. Create it before any TensorFlow op runs."""

    def __init__(self) -> None:
        self.worker_count, self.is_chief = _parse_tf_config()
        if self.worker_count > 1:
            self.strategy = tf.distribute.MultiWorkerMirroredStrategy()
            # Restore the SIGTERM handler, which the strategy replaces with one that ignores the signal.
            signal.signal(signal.SIGTERM, signal.getsignal(signal.SIGTERM))
        elif len(tf.config.list_logical_devices("GPU")) > 1:
            self.strategy = tf.distribute.MirroredStrategy()
        else:
            self.strategy = tf.distribute.get_strategy()
        self._all_reduce_mean = tf.function(
            lambda x: self.strategy.reduce("MEAN", self.strategy.run(tf.identity, (x,)), None)
        )

    def all_reduce_any(self, flag: bool) -> bool:
        """Whether `flag` is true on any worker. It blocks, so every worker must call it at the same point."""
        return flag if self.worker_count == 1 else bool(self._all_reduce_mean(tf.constant(float(flag), tf.float64)))

    def are_equal_across_workers(self, *texts: str) -> bool:
        """Whether `texts` has the same checksum on every worker."""
        if self.worker_count == 1:
            return True
        checksum = zlib.crc32("".join(texts).encode())
        mean = float(self._all_reduce_mean(tf.constant(checksum, tf.float64)))
        return not self.all_reduce_any(abs(mean - checksum) > 1e-3)

    def wait_for_workers(self) -> None:
        self.all_reduce_any(False)

    @contextmanager
    def run_chief_first(self) -> Iterator[None]:
        """The other workers run the block after the chief has finished it, so they can read the files that it wrote."""
        if not self.is_chief:
            self.wait_for_workers()
        yield
        if self.is_chief:
            self.wait_for_workers()

    @contextmanager
    def synchronize_exit(self) -> Iterator[None]:
        """Adds a barrier after the block, because workers treat a peer that exits early as failed."""
        try:
            yield
            self.wait_for_workers()
        except CONNECTION_ERRORS as error:
            if self.worker_count == 1:
                raise
            raise ConnectionError("Another worker has stopped. Restart all workers to resume the run.") from error


def _parse_tf_config() -> tuple[int, bool]:
    """The number of workers, and whether this process is the chief."""
    if not os.environ.get("TF_CONFIG"):
        return 1, True
    resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
    try:
        jobs = resolver.cluster_spec().as_dict()
        if not jobs:
            return 1, True
        resolver.cluster_spec().task_address(resolver.task_type, resolver.task_id)
    except (ValueError, TypeError, AttributeError) as error:
        raise InputError(f"TF_CONFIG must be JSON with the keys cluster, task.type and task.index: {error}") from None
    if unsupported := jobs.keys() - {"chief", "worker"}:
        raise InputError(f"TF_CONFIG has the job '{unsupported.pop()}'. Use only 'chief' and 'worker'.")
    chief = ("chief" if "chief" in jobs else "worker", 0)
    return sum(map(len, jobs.values())), (resolver.task_type, resolver.task_id) == chief
