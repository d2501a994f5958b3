"""Batched beam search in graph ops, for every decoder."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import tensorflow as tf

from zoo.common.ragged import gather_rows
from zoo.common.types import KeyValue, SpecialIds
from zoo.generation.context import DecodingContext
from zoo.generation.kv_cache import KVCache, allocate_buffers, get_active_indices
from zoo.generation.logits_processors import FORBIDDEN_SCORE, LogitsProcessor
from zoo.generation.top_k import find_top_k
from zoo.primitives.masks import count_tokens


class Hypotheses(NamedTuple):
    """Each example's n best outputs, in descending order."""

    token_ids: tf.Tensor  # [B, n, T], padded, without the prompt and the end token
    scores: tf.Tensor  # [B, n], log-probability / length penalty; FORBIDDEN_SCORE where there are fewer than n
    has_ended: tf.Tensor  # [B, n], false for an output that was truncated at its maximum length


class Beams(NamedTuple):
    token_ids: tf.Tensor  # [B, K, 1 + T], from the prompt's last token
    slots: tf.Tensor  # [B, K, P - 1 + T], the cache slot of each column
    log_probs: tf.Tensor  # [B, K]
    lengths: tf.Tensor  # [B, K], counting the end token
    has_ended: tf.Tensor  # [B, K]
    max_lengths: tf.Tensor  # [B, 1]

    @property
    def is_active(self) -> tf.Tensor:
        return ~self.has_ended & (self.lengths < self.max_lengths) & (self.log_probs > FORBIDDEN_SCORE / 2)


class SearchState(NamedTuple):
    beams: Beams
    decoder_state: Any
    buffers: list[KeyValue]
    step: tf.Tensor
    next_slot: tf.Tensor


def compute_length_penalty(lengths: tf.Tensor, alpha: float) -> tf.Tensor:
    """The divisor of an output's log-probability (Wu et al. 2016). A greater alpha favours longer outputs."""
    return ((5 + tf.cast(lengths, tf.float32)) / 6) ** alpha


@dataclass
class BeamSearch:
    """One search, which keeps each example's `beam_size` best hypotheses until all have ended.

    A hypothesis that has ended stays in the beam and is still ranked, so no example depends on the rest of its batch.

    Args:
        max_lengths: [B], the maximum number of tokens to generate. Truncated outputs rank after all ended ones.
        length_penalty: the alpha of `compute_length_penalty`.
        best_only: return one output, and stop as soon as no active hypothesis can score higher.
        stages: for XLA, which needs static shapes: the maximum step count of each of several consecutive loops.
            Without them, a step reads only the columns so far, and finished examples are removed from the batch.
        threshold: if positive, drop a hypothesis whose log-probability is this far below that of the best one
            (Freitag and Al-Onaizan 2017). Only active hypotheses are computed, so this saves time.
    """

    context: DecodingContext
    max_lengths: tf.Tensor
    beam_size: int
    special_ids: SpecialIds = SpecialIds()  # noqa: RUF009  # It is immutable.
    length_penalty: float = 0.0
    logits_processors: Sequence[LogitsProcessor] = ()
    best_only: bool = False
    stages: Sequence[tf.Tensor] = ()
    threshold: float = 0.0
    extra_candidate_count = 0  # for each row, in addition to `beam_size`

    def __post_init__(self) -> None:
        token_ids, padding_mask = self.context.prompt
        self.batch_size = tf.shape(self.max_lengths)[0]
        self.max_steps = self.stages[-1] if self.stages else tf.maximum(tf.reduce_max(self.max_lengths), 1)
        self.prefill_length = (token_ids.shape[1] or tf.shape(token_ids)[1]) - 1
        self.token_columns = tf.range(1 + self.max_steps)
        self.cache_columns = tf.range(self.prefill_length + self.max_steps)
        self.padding_counts = None if padding_mask is None else count_tokens(~padding_mask)[:, None]

    def run(self) -> Hypotheses:
        state = self._make_initial_state()
        if self.stages:
            for stage in self.stages:
                state = self._run_stage(state, stage)
        else:
            state, _ = tf.while_loop(
                lambda state, _: tf.reduce_any(self._find_unfinished_rows(state.beams)),
                self._run_until_one_finishes,
                (state, tf.range(self.batch_size)),
                (_get_shape_invariants(state), tf.TensorShape([None])),
            )
        return self._rank_hypotheses(state.beams)

    def _make_initial_state(self) -> SearchState:
        context = self.context
        shape = (self.batch_size, self.beam_size)
        token_ids = tf.where(self.token_columns == 0, context.prompt.token_ids[:, None, -1:], self.special_ids.pad)
        prompt_slots = self.prefill_length * tf.range(self.batch_size)[:, None, None] + self.cache_columns
        beams = Beams(
            token_ids=tf.broadcast_to(token_ids, (*shape, 1 + self.max_steps)),
            slots=tf.broadcast_to(
                tf.where(self.cache_columns < self.prefill_length, prompt_slots, 0),
                (*shape, self.prefill_length + self.max_steps),
            ),
            # Only one hypothesis starts active, or all K would be equal.
            log_probs=tf.tile(tf.one_hot([0], self.beam_size, 0.0, FORBIDDEN_SCORE), (self.batch_size, 1)),
            lengths=tf.zeros(shape, tf.int32),
            has_ended=tf.zeros(shape, tf.bool),
            max_lengths=self.max_lengths[:, None],
        )
        step_count = self.batch_size * self.max_steps if self.stages else tf.reduce_sum(self.max_lengths)
        return SearchState(
            beams,
            decoder_state=gather_rows(context.state, tf.range(self.batch_size * self.beam_size) // self.beam_size),
            buffers=allocate_buffers(context.cache_specs, self.beam_size * step_count, context.past_key_values),
            step=tf.constant(0),
            next_slot=self.batch_size * self.prefill_length,
        )

    def _run_stage(self, state: SearchState, stage: tf.Tensor) -> SearchState:
        def should_continue(state: SearchState) -> tf.Tensor:
            return tf.reduce_any(self._find_unfinished_rows(state.beams)) & (state.step < stage)

        return self._run_loop(should_continue, state, self.context.memory, self.padding_counts, stage)

    def _run_until_one_finishes(self, state: SearchState, examples: tf.Tensor) -> tuple[SearchState, tf.Tensor]:
        """Decodes the unfinished `examples`. The decoder state has only their rows; the beams have all rows."""
        unfinished_indices = tf.cast(tf.where(tf.gather(self._find_unfinished_rows(state.beams), examples)), tf.int32)
        examples = tf.gather_nd(examples, unfinished_indices)
        rows = tf.reshape(self.beam_size * unfinished_indices + tf.range(self.beam_size), [-1])
        subset = self._run_loop(
            lambda state: tf.reduce_all(self._find_unfinished_rows(state.beams)),
            state._replace(
                beams=gather_rows(state.beams, examples), decoder_state=gather_rows(state.decoder_state, rows)
            ),
            gather_rows(self.context.memory, examples),
            gather_rows(self.padding_counts, examples),
        )
        beams = tf.nest.map_structure(
            lambda x, updates: tf.tensor_scatter_nd_update(x, examples[:, None], updates), state.beams, subset.beams
        )
        return subset._replace(beams=beams), examples

    def _run_loop(
        self,
        should_continue: Callable[[SearchState], tf.Tensor],
        state: SearchState,
        memory: Any,
        padding_counts: tf.Tensor | None,
        stage: tf.Tensor | None = None,
    ) -> SearchState:
        if padding_counts is not None:
            padding_counts = tf.reshape(tf.tile(padding_counts, (1, self.beam_size)), (-1, 1))
        [state] = tf.while_loop(
            should_continue,
            lambda state: [self._run_step(state, memory, padding_counts, stage)],
            [state],
            [_get_shape_invariants(state)],
        )
        return SearchState(*state)

    def _run_step(
        self, state: SearchState, memory: Any, padding_counts: tf.Tensor | None, stage: tf.Tensor | None
    ) -> SearchState:
        beams, decoder_state, buffers, step, next_slot = state
        is_active = tf.reshape(beams.is_active, [-1])
        row_count = tf.size(is_active)
        token_ids = tf.reshape(beams.token_ids, (-1, 1 + self.max_steps))
        index = self.prefill_length + step
        slots = tf.reshape(beams.slots, (row_count, self.prefill_length + self.max_steps))
        # Static shapes require computing every row. With one row for each example, the loop has only active ones.
        is_static = stage is not None
        computed_mask = None if is_static or self.beam_size == 1 else is_active
        slot_offsets = tf.range(row_count) if computed_mask is None else get_active_indices(computed_mask)
        slots = tf.where(self.cache_columns == index, next_slot + slot_offsets[:, None], slots)
        column_count = self.prefill_length + stage if is_static else index + 1
        cache = KVCache(buffers, index, next_slot, slots[:, :column_count], is_static, computed_mask, padding_counts)

        previous_ids = tf.gather(token_ids, step, axis=1)
        logits, decoder_state = self.context.decode_step(previous_ids, decoder_state, memory, cache)
        candidates, log_probs = self._score_candidates(logits, cache.gather_active(token_ids), step)
        # An inactive hypothesis has one continuation, which is padding with log-probability 0.
        candidates = tf.where(is_active[:, None], cache.expand_active(candidates), self.special_ids.pad)
        padding_log_probs = tf.one_hot(0, candidates.shape[1], 0.0, FORBIDDEN_SCORE)
        log_probs = tf.where(is_active[:, None], cache.expand_active(log_probs), padding_log_probs)

        beams, parents = self._select_beams(
            beams._replace(token_ids=token_ids, slots=slots), candidates, log_probs, step
        )
        decoder_state = gather_rows(decoder_state, tf.reshape(parents, [-1]))
        return SearchState(beams, decoder_state, cache.buffers, step + 1, next_slot + tf.shape(cache.slots)[0])

    def _score_candidates(
        self, logits: tf.Tensor, token_ids: tf.Tensor, step: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Each row's W most likely tokens and their log-probabilities. No other token can enter the beam."""
        log_probs = tf.nn.log_softmax(logits)
        for processor in self.logits_processors:
            log_probs = processor.process_scores(token_ids, step, log_probs)
        extra_count = sum(processor.max_forbidden_candidates for processor in self.logits_processors)
        extra_count += self.extra_candidate_count
        log_probs, candidates = find_top_k(log_probs, min(self.beam_size + extra_count, logits.shape[-1]))
        for processor in self.logits_processors:
            log_probs = processor.process_candidates(token_ids, step, candidates, log_probs)
        return candidates, log_probs

    def _select_beams(
        self, beams: Beams, candidates: tf.Tensor, log_probs: tf.Tensor, step: tf.Tensor
    ) -> tuple[Beams, tf.Tensor]:
        """Each example's K best `candidates` [N, W], and their parents' rows. Ids and slots are [N, columns]."""
        candidate_count = candidates.shape[1]
        is_active = beams.is_active
        lengths = tf.reshape(beams.lengths + tf.cast(is_active, tf.int32), (-1, 1))
        log_probs += tf.reshape(beams.log_probs, (-1, 1))
        scores = tf.reshape(self._normalize_scores(log_probs, lengths), (-1, self.beam_size * candidate_count))
        best = tf.math.top_k(scores, self.beam_size).indices
        best += self.beam_size * candidate_count * tf.range(tf.shape(best)[0])[:, None]  # [B, K], into N * W
        parents = best // candidate_count

        next_ids = _gather_flat_values(candidates, best)
        log_probs = _gather_flat_values(log_probs, best)
        ends_now = _gather_flat_values(is_active, parents) & (next_ids == self.special_ids.end)
        selected = Beams(
            token_ids=tf.where(
                self.token_columns == step + 1, next_ids[..., None], tf.gather(beams.token_ids, parents)
            ),
            slots=tf.gather(beams.slots, parents),
            log_probs=log_probs,
            lengths=_gather_flat_values(lengths, parents),
            has_ended=(_gather_flat_values(beams.has_ended, parents) | ends_now) & (log_probs > FORBIDDEN_SCORE / 2),
            max_lengths=beams.max_lengths,
        )
        return self._prune_beams(selected) if self.threshold else selected, parents

    def _prune_beams(self, beams: Beams) -> Beams:
        """The first hypothesis is the best. If it has ended, its score is converted to the others' length."""
        penalties = compute_length_penalty(beams.lengths, self.length_penalty)
        min_log_probs = (beams.log_probs / penalties)[:, :1] * penalties - self.threshold
        is_kept = beams.has_ended | (beams.log_probs >= min_log_probs)
        return beams._replace(log_probs=tf.where(is_kept, beams.log_probs, FORBIDDEN_SCORE))

    def _find_unfinished_rows(self, beams: Beams) -> tf.Tensor:
        """[B]. Log-probabilities only decrease, so the current one at the maximum length bounds the final score."""
        if not self.best_only:
            return tf.reduce_any(beams.is_active, axis=1)
        ended_scores = tf.where(
            beams.has_ended, self._normalize_scores(beams.log_probs, beams.lengths), FORBIDDEN_SCORE
        )
        upper_bounds = self._normalize_scores(beams.log_probs, beams.max_lengths)
        return tf.reduce_any(beams.is_active & (upper_bounds > tf.reduce_max(ended_scores, 1, keepdims=True)), axis=1)

    def _rank_hypotheses(self, beams: Beams) -> Hypotheses:
        # The beam is sorted by score. This moves the ended hypotheses first, and otherwise keeps that order.
        priorities = self.beam_size * tf.cast(beams.has_ended, tf.int32) - tf.range(self.beam_size)
        order = tf.math.top_k(priorities, 1 if self.best_only else self.beam_size).indices
        token_ids = beams.token_ids[:, :, 1:]
        token_ids = tf.where(token_ids == self.special_ids.end, self.special_ids.pad, token_ids)
        scores = self._normalize_scores(beams.log_probs, beams.lengths)
        scores = tf.where(beams.log_probs > FORBIDDEN_SCORE / 2, scores, FORBIDDEN_SCORE)
        return Hypotheses(*(tf.gather(x, order, batch_dims=1) for x in (token_ids, scores, beams.has_ended)))

    def _normalize_scores(self, log_probs: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
        return log_probs / compute_length_penalty(lengths, self.length_penalty)


def _get_shape_invariants(state: SearchState) -> SearchState:
    """The number of rows varies as examples finish, and the beams' other sizes may be dynamic too."""
    shapes = tf.nest.map_structure(lambda x: tf.TensorShape([None, *x.shape[1:]][: x.shape.rank]), state)
    beam_shapes = tf.nest.map_structure(lambda x: tf.TensorShape([None] * x.shape.rank), state.beams)
    return SearchState(beam_shapes, *shapes[1:])


def _gather_flat_values(x: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
    return tf.gather(tf.reshape(x, [-1]), indices)
