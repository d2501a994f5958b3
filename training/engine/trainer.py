"""The compiled training step, on any number of devices."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property, reduce
from typing import Any

import tensorflow as tf

from training.data.batches import BucketBatchSampler
from training.engine.optimizer import compute_learning_rate, make_optimizer
from training.objectives.likelihood import LossTerms, Objective
from zoo.common.types import Batch
from zoo.config.recipe import Recipe
from zoo.models.model import Model

GRADIENT_NORM = "gradient_norm"  # the key that a step returns in addition to the loss terms
GradientsAndLosses = tuple[list[tf.Tensor], LossTerms]  # summed over one or more shards of a batch
TrainStep = Callable[[Iterator[Batch], tf.Tensor, tf.Tensor], LossTerms]  # (batches, step, learning rate)


class Trainer:
    """Runs training steps that depend only on the recipe, the seed and the step index.

    A batch is split into shards: one for each replica in each micro-batch, of at most `device_tokens`. The step is
    traced once with dynamic shapes, and XLA then compiles it for the shape of each bucket.

    Args:
        model: built under `strategy`.
    """

    def __init__(
        self,
        model: Model,
        objective: Objective,
        sampler: BucketBatchSampler,
        recipe: Recipe,
        strategy: tf.distribute.Strategy,
    ):
        self.model = model
        self.objective = objective
        self.sampler = sampler
        self.recipe = recipe
        self.strategy = strategy
        self.replica_count = strategy.num_replicas_in_sync
        device_tokens = recipe.device_tokens or recipe.batch_tokens
        self.micro_batch_count = math.ceil(recipe.batch_tokens / self.replica_count / device_tokens)
        # The loss is divided by the mean token count of all batches, so that every token has the same weight.
        self.mean_tokens = float(sampler.examples.token_counts.sum()) / sampler.steps_per_epoch
        with strategy.scope():
            self.optimizer = make_optimizer(recipe, model)
            model.optimizer = self.optimizer  # Keras then saves and loads it with the model.
        weight_ids = {id(weight) for weight in model.weights}
        self.random_states = [variable for variable in model.variables if id(variable) not in weight_ids]

    def iterate_steps(self, start: int) -> Iterator[LossTerms]:
        """Trains from step `start` to `recipe.steps`. Yields each step's loss terms without waiting for the device."""
        shard_count = self.micro_batch_count * self.replica_count

        def make_worker_dataset(context: tf.distribute.InputContext) -> tf.data.Dataset:
            """Every worker samples the same batches, and loads only the shards of its replicas."""
            replicas_per_worker = self.replica_count // context.num_input_pipelines
            local_shards = [
                shard
                for shard in range(shard_count)
                if shard % self.replica_count // replicas_per_worker == context.input_pipeline_id
            ]
            return self.sampler.make_dataset(start, shard_count, local_shards)

        batches = iter(self.strategy.distribute_datasets_from_function(make_worker_dataset))
        for step in range(start, self.recipe.steps):
            yield self._train_step(batches, tf.constant(step), tf.constant(compute_learning_rate(self.recipe, step)))

    @cached_property
    def _train_step(self) -> TrainStep:
        if self.micro_batch_count == self.replica_count == 1:
            return self._make_unsharded_step()
        return self._make_sharded_step()

    def _make_unsharded_step(self) -> TrainStep:
        def train_on_batch(batch: Batch, step: tf.Tensor, learning_rate: tf.Tensor) -> LossTerms:
            self.optimizer.learning_rate = learning_rate
            return self._apply_gradients(self._compute_gradients(batch, step, shard=0))

        specs = (self.sampler.spec, tf.TensorSpec((), tf.int32), tf.TensorSpec(()))
        compiled_step = self._compile_function(train_on_batch, *specs)
        return lambda batches, step, learning_rate: compiled_step(next(batches), step, learning_rate)

    def _make_sharded_step(self) -> TrainStep:
        """Each micro-batch is a separate call. In one graph they could run concurrently, and save no memory."""
        strategy = self.strategy
        compute_gradients = self._compile_function(self._compute_gradients)

        @tf.function(autograph=False)
        def run_micro_batch(batches: Iterator[Batch], step: tf.Tensor, index: tf.Tensor) -> GradientsAndLosses:
            def run_replica(batch: Batch) -> GradientsAndLosses:
                replica_id = tf.cast(tf.distribute.get_replica_context().replica_id_in_sync_group, tf.int32)
                return compute_gradients(batch, step, index * self.replica_count + replica_id)

            return strategy.run(run_replica, (next(batches),))

        @tf.function(autograph=False)
        def add_gradients(first: GradientsAndLosses, second: GradientsAndLosses) -> GradientsAndLosses:
            return strategy.run(lambda *pair: tf.nest.map_structure(tf.add, *pair), (first, second))

        def update_weights(totals: GradientsAndLosses, learning_rate: tf.Tensor) -> LossTerms:
            self.optimizer.learning_rate = learning_rate
            return strategy.experimental_local_results(strategy.run(self._apply_gradients, (totals,)))[0]

        if self.replica_count == 1:
            traced_update = self._compile_function(update_weights)
        else:  # XLA cannot compile an all-reduce.
            traced_update = tf.function(update_weights, autograph=False)
        indices = list(map(tf.constant, range(self.micro_batch_count)))

        def run_step(batches: Iterator[Batch], step: tf.Tensor, learning_rate: tf.Tensor) -> LossTerms:
            totals = reduce(add_gradients, (run_micro_batch(batches, step, index) for index in indices))
            return traced_update(totals, learning_rate)

        return run_step

    def _compile_function(self, function: Callable, *specs: Any) -> Callable:
        return tf.function(function, specs or None, autograph=False, jit_compile=self.recipe.compile is True)

    def _compute_gradients(self, batch: Batch, step: tf.Tensor, shard: tf.Tensor) -> GradientsAndLosses:
        self._seed_random_states(step, shard)
        with tf.GradientTape() as tape:
            terms = self.objective(self.model, batch)
            # Loss scaling must be inside the tape, or float16 updates would silently be too small.
            loss = self.optimizer.scale_loss(sum(terms.values()) / self.mean_tokens)
        gradients = tape.gradient(loss, self.model.trainable_weights, unconnected_gradients="zero")
        return [tf.convert_to_tensor(gradient) for gradient in gradients], terms

    def _apply_gradients(self, totals: GradientsAndLosses) -> LossTerms:
        if self.replica_count > 1:  # all_reduce needs tensors with a device, which a function's arguments lack.
            totals = tf.distribute.get_replica_context().all_reduce("SUM", tf.nest.map_structure(tf.identity, totals))
        gradients, terms = totals
        norm = tf.linalg.global_norm(gradients) / self.optimizer.scale_loss(1.0)
        self.optimizer.apply(gradients, self.model.trainable_weights)
        return terms | {GRADIENT_NORM: norm}

    def _seed_random_states(self, step: tf.Tensor, shard: tf.Tensor) -> None:
        """Derives every dropout and sampling seed from `step`, so that a checkpoint needs no random state."""
        step_seed = tf.random.fold_in(tf.stack([self.recipe.seed, step]), shard, alg="philox")
        shape = (len(self.random_states), 2)
        seeds = tf.random.stateless_uniform(shape, step_seed, 0, 2**30, tf.int32, alg="philox")
        for state, seed in zip(self.random_states, tf.unstack(seeds), strict=True):
            state.assign(tf.cast(seed, state.dtype))
