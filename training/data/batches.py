"""Batching into a few fixed shapes, as a deterministic function of the seed and the step."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from training.data.sequences import PADDING_INDEX

SHAPE_COST = 0.02  # Each shape is compiled, so an extra one must save padding equal to this fraction of all tokens.


class BatchShape(NamedTuple):
    """The padded size of one example."""

    targets: int  # the number of targets, such as the captions of an image
    source_length: int  # 0 for a source of fixed size
    target_length: int

    @property
    def token_count(self) -> int:
        return max(self.source_length, self.targets * self.target_length)


@dataclass(frozen=True)
class Examples:
    """A task's examples. Only their sizes must be in memory."""

    shapes: np.ndarray  # [N, 3], the unpadded `BatchShape` of each example
    token_counts: np.ndarray  # [N], the number of tokens that each example contributes to the loss
    # (indices, shape) -> a padded batch. A row of PADDING_INDEX contributes no tokens to the loss.
    load_batch: Callable[[np.ndarray, BatchShape], dict[str, np.ndarray]]


class Bucket(NamedTuple):
    indices: np.ndarray  # of its examples
    shape: BatchShape
    batch_count: int  # per epoch

    @property
    def batch_size(self) -> int:
        return math.ceil(len(self.indices) / self.batch_count)


class BucketBatchSampler:
    """Assigns examples to steps: each example once per epoch, and at most `batch_tokens` per batch with padding."""

    def __init__(self, examples: Examples, batch_tokens: int, seed: int = 0) -> None:
        self.examples = examples
        self.seed = seed
        self.buckets = []
        for indices in group_by_shape(examples.shapes, batch_tokens):
            shape = BatchShape(*examples.shapes[indices].max(axis=0).tolist())
            max_batch_size = max(batch_tokens // shape.token_count, 1)
            self.buckets.append(Bucket(indices, shape, math.ceil(len(indices) / max_batch_size)))
        self.steps_per_epoch = sum(bucket.batch_count for bucket in self.buckets)
        self._get_epoch = lru_cache(2)(self._sample_epoch)

    @cached_property
    def spec(self) -> dict[str, tf.TensorSpec]:
        """The spec of a batch. The batch size and the lengths vary by bucket; the other axes are static."""
        small, large = (
            self.examples.load_batch(np.full(size, PADDING_INDEX), BatchShape(size, size, size)) for size in (1, 2)
        )
        specs = {}
        for name, array in large.items():
            sizes = zip(array.shape, small[name].shape, strict=True)
            specs[name] = tf.TensorSpec([size if size == other else None for size, other in sizes], array.dtype)
        return specs

    def count_tokens(self, step: int) -> int:
        """Return the number of tokens that the batch of `step` contributes to the loss."""
        indices, _ = self._get_indices_and_bucket(step)
        return int(self.examples.token_counts[indices].sum())

    def get_batch(self, step: int, shard_index: int = 0, shard_count: int = 1) -> dict[str, np.ndarray]:
        """Return one shard of the batch of `step`, padded so that all shards of a bucket have the same size."""
        indices, bucket = self._get_indices_and_bucket(step)
        shard = indices[shard_index::shard_count]
        padding_count = math.ceil(bucket.batch_size / shard_count) - len(shard)
        return self.examples.load_batch(np.pad(shard, (0, padding_count), constant_values=PADDING_INDEX), bucket.shape)

    def make_dataset(
        self, start: int = 0, shard_count: int = 1, shard_indices: list[int] | None = None
    ) -> tf.data.Dataset:
        """Return the shards of every step from `start`. `shard_indices` selects a worker's shards of each step."""
        spec = self.spec
        shards = shard_indices or list(range(shard_count))

        def load_arrays(index: int) -> list[np.ndarray]:
            step, offset = divmod(int(index), len(shards))
            return list(self.get_batch(start + step, shards[offset], shard_count).values())

        def load_tensors(index: tf.Tensor) -> dict[str, tf.Tensor]:
            dtypes = [tensor_spec.dtype for tensor_spec in spec.values()]
            arrays = tf.numpy_function(load_arrays, [index], dtypes, stateful=False)
            return {name: tf.ensure_shape(array, spec[name].shape) for name, array in zip(spec, arrays, strict=True)}

        dataset = tf.data.Dataset.counter().map(load_tensors, num_parallel_calls=2, deterministic=True)
        return dataset.prefetch(2 * len(shards))

    def _get_indices_and_bucket(self, step: int) -> tuple[np.ndarray, Bucket]:
        epoch, batch_index = divmod(step, self.steps_per_epoch)
        return self._get_epoch(epoch)[batch_index]

    def _sample_epoch(self, epoch: int) -> list[tuple[np.ndarray, Bucket]]:
        rng = np.random.default_rng([self.seed, epoch])
        batches = [
            (indices, bucket)
            for bucket in self.buckets
            for indices in np.array_split(rng.permutation(bucket.indices), bucket.batch_count)
        ]
        return [batches[index] for index in rng.permutation(len(batches))]


def group_by_shape(shapes: np.ndarray, batch_tokens: int) -> list[np.ndarray]:
    """Partition the examples, sorted by size, into groups that minimize padded tokens plus a cost per shape."""
    target_counts, source_lengths, target_lengths = shapes.T
    sort_keys = target_counts << 32 | np.maximum(source_lengths, target_lengths)
    sizes, ranks, counts = np.unique(sort_keys, return_inverse=True, return_counts=True)
    max_shapes = np.zeros((len(sizes), 3), np.int64)
    np.maximum.at(max_shapes, ranks, shapes)
    shape_cost = max(SHAPE_COST * (source_lengths + target_counts * target_lengths).sum(), batch_tokens)

    # min_costs[j] is the minimum cost of the first j sizes, whose last group then starts at group_starts[j].
    min_costs = np.zeros(len(sizes) + 1)
    group_starts = np.zeros(len(sizes) + 1, int)
    for stop in range(1, len(sizes) + 1):
        padded = np.maximum.accumulate(max_shapes[:stop][::-1])[::-1].T
        token_counts = np.cumsum(counts[:stop][::-1])[::-1] * (padded[1] + padded[0] * padded[2])
        costs = min_costs[:stop] + token_counts + shape_cost
        group_starts[stop] = np.argmin(costs)
        min_costs[stop] = costs[group_starts[stop]]
    groups = []
    stop = len(sizes)
    while stop:
        groups.append(np.flatnonzero((group_starts[stop] <= ranks) & (ranks < stop)))
        stop = group_starts[stop]
    return groups[::-1]
