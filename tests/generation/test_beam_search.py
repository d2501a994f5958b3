import itertools
from functools import partial

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import example, given
from hypothesis import strategies as st

from zoo.common.types import KeyValue, Prompt, SpecialIds
from zoo.generation.beam_search import BeamSearch
from zoo.generation.context import DecodingContext
from zoo.generation.logits_processors import SpecialTokensProcessor
from zoo.generation.top_k import find_top_k

SPECIAL_IDS = SpecialIds()
PAD, _, START, END = SPECIAL_IDS
VOCABULARY_SIZE = 7
WORD_IDS = (4, 5, 6)
STATE_COUNT = 101
PROCESSORS = [SpecialTokensProcessor(SPECIAL_IDS)]
PROMPT_LENGTH = 4
# By layer, a multiplier [heads, head size] for the cached values, so that every element of the cache is distinct.
CACHE_MULTIPLIERS = [np.array([[1, 2, 3], [5, 7, 11]], "float32"), np.array([[13, 17]], "float32")]
seeds = st.integers(0, 999)


def make_random_table(seed):
    """The log-probabilities [states, V] of a language model whose state is a hash of all previous tokens."""
    logits = np.random.default_rng(seed).normal(0, 1.5, (STATE_COUNT, VOCABULARY_SIZE)).astype("float32")
    return tf.nn.log_softmax(logits).numpy()


def make_constant_table(probabilities):
    return np.tile(np.log(probabilities, dtype="float32"), (STATE_COUNT, 1))


def strip_padding(hypotheses):
    """By example, the ids of each hypothesis as a tuple."""
    return [[tuple(row[row != PAD]) for row in rows] for rows in hypotheses.token_ids.numpy()]


def run_search(table, initial_states, max_lengths, beam_size, row_counts=None, space_id=-1, **options):
    """Searches the model of `table`, and appends the number of rows of each step to `row_counts`."""

    def decode_step(token_ids, state, memory, cache):
        # A finished example must be removed from both the state and the memory.
        tf.debugging.assert_equal(tf.repeat(memory, beam_size), state["initial"])
        if row_counts is not None:
            row_counts.append(len(token_ids))
        state = state | {"hash": (state["hash"] * 31 + token_ids) % STATE_COUNT}
        return tf.gather(table, cache.gather_active(state["hash"])), state

    states = tf.constant(initial_states)
    prompt = Prompt(tf.fill((len(initial_states), 1), START))
    context = DecodingContext(decode_step, prompt, {"hash": states, "initial": states}, memory=states)
    processors = [SpecialTokensProcessor(SPECIAL_IDS, space_id)]
    return BeamSearch(context, tf.constant(max_lengths), beam_size, logits_processors=processors, **options).run()


run_traced_search = tf.function(run_search, autograph=False)


def compute_log_prob(table, state, token_ids):
    total = 0.0
    for previous_id, token_id in itertools.pairwise((START, *token_ids)):
        state = (state * 31 + previous_id) % STATE_COUNT
        total += table[state, token_id]
    return total


def assert_matches_brute_force(outputs, scores, compute_score, max_length):
    """The first `outputs` must be all that end within `max_length`, in descending order of `compute_score`."""
    candidates = [words for length in range(1, max_length) for words in itertools.product(WORD_IDS, repeat=length)]
    expected_scores = {words: compute_score((*words, END)) for words in candidates}
    count = len(candidates)
    assert sorted(outputs[:count]) == sorted(candidates)
    np.testing.assert_allclose(scores[:count], [expected_scores[words] for words in outputs[:count]], atol=1e-4)
    np.testing.assert_allclose(scores[:count], sorted(expected_scores.values(), reverse=True), atol=1e-4)


@given(seeds, st.sampled_from([0.0, 0.6, 2.0]))
def test_wide_beam_matches_brute_force(seed, alpha):
    table = make_random_table(seed)

    def compute_score(token_ids):
        return compute_log_prob(table, 1, token_ids) / ((5 + len(token_ids)) / 6) ** alpha

    hypotheses = run_search(table, [1], [3], beam_size=50, length_penalty=alpha)
    assert_matches_brute_force(strip_padding(hypotheses)[0], hypotheses.scores[0], compute_score, max_length=3)


@given(seeds)
def test_beam_size_one_matches_greedy_search(seed):
    table = make_random_table(seed)
    token_ids = ()
    while len(token_ids) < 6 and END not in token_ids:
        candidates = (*WORD_IDS, END) if token_ids else WORD_IDS
        token_ids += (max(candidates, key=lambda candidate: compute_log_prob(table, 1, (*token_ids, candidate))),)
    expected = tuple(token_id for token_id in token_ids if token_id != END)
    assert strip_padding(run_traced_search(tf.constant(table), [1], [6], beam_size=1)) == [[expected]]


@given(seeds)
def test_result_is_independent_of_batch(seed):
    table = tf.constant(make_random_table(seed))
    single = run_traced_search(table, [1], [3], beam_size=3, length_penalty=1.0)
    batched = run_traced_search(table, [2, 1], [9, 3], beam_size=3, length_penalty=1.0)
    assert strip_padding(single)[0] == strip_padding(batched)[1]
    np.testing.assert_allclose(single.scores[0], batched.scores[1], atol=1e-6)


def test_finished_example_is_removed_from_batch():
    table = make_constant_table([1e-9, 1e-9, 1e-9, 1e-9, 0.6, 0.3, 0.1])
    row_counts = []
    hypotheses = run_search(table, [1, 2, 3, 4], [3, 0, 4, 1], beam_size=2, row_counts=row_counts)
    assert [outputs[0] for outputs in strip_padding(hypotheses)] == [(4, 4, 4), (), (4, 4, 4, 4), (4,)]
    assert row_counts == [6, 4, 4, 2]


@pytest.mark.parametrize(("threshold", "expected_count"), [(0.5, 1), (1.0, 2), (0.0, 3)])
def test_threshold_drops_hypotheses_far_below_the_best(threshold, expected_count):
    table = make_constant_table([1e-9, 1e-9, 1e-9, 1e-9, 0.6, 0.3, 0.1])  # log 2 and log 6 below the best
    hypotheses = run_search(table, [1], [1], beam_size=3, threshold=threshold)
    assert np.count_nonzero(hypotheses.scores[0] > -1e6) == expected_count
    assert strip_padding(hypotheses)[0][0] == (4,)


def test_search_without_end_token_returns_best_truncated_hypothesis():
    hypotheses = run_search(make_constant_table([1e-9, 1e-9, 1e-9, 1e-9, 0.6, 0.3, 0.1]), [1], [4], beam_size=2)
    assert strip_padding(hypotheses)[0][0] == (4, 4, 4, 4)
    assert float(hypotheses.scores[0, 0]) == pytest.approx(4 * np.log(0.6), abs=1e-4)
    assert not hypotheses.has_ended[0, 0]


def test_search_generates_non_space_token_and_no_special_ids():
    table = np.tile(np.array([9, 9, 9, 8, 7, 1, 0], "float32"), (STATE_COUNT, 1))
    assert strip_padding(run_search(table, [1], [9], beam_size=1, space_id=4)) == [[(4, 5)]]


def test_best_only_stops_when_no_active_hypothesis_can_score_higher():
    table = make_constant_table([1e-9, 1e-9, 1e-9, 0.9, 0.07, 0.02, 0.01])
    row_counts = []
    assert strip_padding(run_search(table, [1], [50], beam_size=20, best_only=True, row_counts=row_counts)) == [[(4,)]]
    assert len(row_counts) == 2


@given(st.integers(0, 99), st.integers(1, 1500), st.integers(1, 10))
def test_find_top_k_matches_sorting(seed, size, k):
    k = min(k, size)
    rows = np.random.default_rng(seed).normal(-5, 1, (3, size)).astype("float32")
    rows[0] = np.sort(rows[0])  # The largest values are in the last blocks, next to the padding.
    values, indices = find_top_k(tf.constant(rows), k)
    np.testing.assert_array_equal(values, np.sort(rows)[:, ::-1][:, :k])
    np.testing.assert_array_equal(np.take_along_axis(rows, indices.numpy(), 1), values)


@pytest.mark.parametrize(
    "special_ids", [SpecialIds(pad=0, unknown=2, start=0, end=1), SpecialIds(1, 3, 2, 2)], ids=["T5", "BART"]
)
def test_search_uses_given_special_ids(special_ids):
    def decode_step(token_ids, step, memory, cache):
        """Padding and the unknown token score highest, followed by 4, 5 and the end token in successive steps."""
        next_ids = tf.gather([4, 5, special_ids.end], tf.minimum(cache.gather_active(step), 2))
        special_logits = 6 * (tf.one_hot(special_ids.pad, 6) + tf.one_hot(special_ids.unknown, 6))
        return 5 * tf.one_hot(next_ids, 6) + special_logits, step + 1

    context = DecodingContext(decode_step, Prompt(tf.constant([[special_ids.start]])), tf.constant([0]))
    processors = [SpecialTokensProcessor(special_ids)]
    hypotheses = BeamSearch(context, tf.constant([9]), 2, special_ids, logits_processors=processors).run()
    assert [token_id for token_id in hypotheses.token_ids[0, 0].numpy() if token_id != special_ids.pad] == [4, 5]
    assert hypotheses.has_ended[0, 0]


def project_key_value(token_ids, positions, multipliers):
    """Ids and positions [N, columns] -> keys that hold the ids, and values that depend on the positions."""
    keys = tf.cast(token_ids, tf.float32)[:, None, :, None] * np.ones_like(multipliers)[:, None]
    values = tf.cast((positions + 3) ** 2, tf.float32)[:, None, :, None] * multipliers[:, None]
    return KeyValue(keys, values)


def run_cached_search(table, prompt, max_lengths, beam_size, **options):
    """Searches a model whose state is a hash of its example's index and of its cached ids and positions."""

    def decode_step(token_ids, state, memory, cache):
        positions = cache.gather_active(cache.position + tf.zeros_like(token_ids[:, None]))
        token_ids = cache.gather_active(token_ids[:, None])
        states = cache.gather_active(tf.repeat(memory, beam_size))
        for layer_index, multipliers in enumerate(CACHE_MULTIPLIERS):
            keys, values = cache.update(layer_index, project_key_value(token_ids, positions, multipliers))
            hashes = tf.cast(tf.reduce_sum(keys * values, (1, 3)), tf.int32)
            states += tf.reduce_sum(hashes if cache.mask is None else tf.where(cache.mask, hashes, 0), 1)
        return tf.gather(table, states % STATE_COUNT), state

    past_key_values = []
    if prompt.padding_mask is not None:
        positions = tf.cumsum(tf.cast(prompt.padding_mask, tf.int32), axis=1, exclusive=True)
        past_key_values = [
            project_key_value(prompt.token_ids[:, :-1], positions[:, :-1], multipliers)
            for multipliers in CACHE_MULTIPLIERS
        ]
    cache_specs = [tf.TensorSpec(multipliers.shape) for multipliers in CACHE_MULTIPLIERS]
    context = DecodingContext(decode_step, prompt, (), tf.range(3), cache_specs, past_key_values)
    return BeamSearch(context, max_lengths, beam_size, logits_processors=PROCESSORS, **options).run()


def compute_cached_log_prob(table, example_index, prompt_ids, token_ids):
    """The model of `run_cached_search`, without a cache or padding."""
    multiplier = int(sum(multipliers.sum() for multipliers in CACHE_MULTIPLIERS))
    total = 0.0
    for step, token_id in enumerate(token_ids):
        history = [*prompt_ids, *token_ids[:step]]
        state = example_index + multiplier * sum(id_ * (position + 3) ** 2 for position, id_ in enumerate(history))
        total += table[state % STATE_COUNT, token_id]
    return total


@pytest.fixture(scope="module")
def cached_searches():
    """The complete search, then the search with `best_only`, then that search compiled in stages."""
    search = partial(run_cached_search, beam_size=3, length_penalty=1.5)
    return (
        tf.function(search, autograph=False),
        tf.function(partial(search, best_only=True), autograph=False),
        tf.function(partial(search, best_only=True, stages=[3, 8]), autograph=False, jit_compile=True),
    )


@given(seeds, st.lists(st.integers(0, 8), min_size=3, max_size=3))
def test_best_only_and_compiled_searches_match_complete_search(cached_searches, seed, max_lengths):
    arguments = (tf.constant(make_random_table(seed)), Prompt(tf.fill((3, 1), START)), tf.constant(max_lengths))
    expected, *results = (search(*arguments) for search in cached_searches)
    for hypotheses in results:
        assert strip_padding(hypotheses) == [outputs[:1] for outputs in strip_padding(expected)]
        np.testing.assert_allclose(hypotheses.scores[:, 0], expected.scores[:, 0], atol=1e-5)


@pytest.fixture(scope="module", params=[(), (2, 3)], ids=["plain", "compiled"])
def exhaustive_search(request):
    """Its beam holds all 39 outputs of up to three tokens."""
    search = partial(run_cached_search, beam_size=40, stages=request.param)
    return tf.function(search, autograph=False, jit_compile=bool(request.param))


@given(
    seed=seeds,
    prompts=st.lists(st.lists(st.integers(2, 6), min_size=1, max_size=PROMPT_LENGTH), min_size=3, max_size=3),
    max_lengths=st.lists(st.integers(2, 3), min_size=3, max_size=3),
)
@example(seed=0, prompts=[[2, 4], [2, 5, 6, 4], [2]], max_lengths=[2, 3, 3])
def test_left_padded_prompts_match_brute_force(exhaustive_search, seed, prompts, max_lengths):
    table = make_random_table(seed)
    # The padding id is nonzero, so any unmasked padding changes the state.
    token_ids = tf.constant([[1] * (PROMPT_LENGTH - len(prompt_ids)) + prompt_ids for prompt_ids in prompts])
    hypotheses = exhaustive_search(tf.constant(table), Prompt(token_ids, token_ids != 1), tf.constant(max_lengths))
    for index, outputs in enumerate(strip_padding(hypotheses)):
        compute_score = partial(compute_cached_log_prob, table, index, prompts[index])
        assert_matches_brute_force(outputs, hypotheses.scores[index], compute_score, max_lengths[index])
