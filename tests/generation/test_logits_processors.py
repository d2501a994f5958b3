import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from zoo.common.types import Prompt, SpecialIds
from zoo.generation.beam_search import BeamSearch
from zoo.generation.context import DecodingContext
from zoo.generation.logits_processors import (
    FORBIDDEN_SCORE,
    ConditionalProcessor,
    MinLengthProcessor,
    NoRepeatNGramProcessor,
    SpecialTokensProcessor,
    SuppressTokensProcessor,
)
from zoo.generation.word_repetition import NoRepeatWordsProcessor

SPECIAL_IDS = SpecialIds()
TOKENS = ["", "", "", "", " a", " b", "c"]
LOG_PROBS = np.log(np.arange(1, len(TOKENS) + 1, dtype="float32") / 28)


def apply_processor(processor, token_ids):
    """The processed `LOG_PROBS` after `token_ids`, which begin with the prompt's last token."""
    padded_ids = tf.constant([[*token_ids, 0, 0]] * 2)
    step = tf.constant(len(token_ids) - 1)
    log_probs = processor.process_scores(padded_ids, step, tf.constant([LOG_PROBS.tolist()] * 2))
    # The candidates are reversed, so that a candidate's id differs from its index.
    candidates = tf.constant([list(reversed(range(len(TOKENS))))] * 2)
    log_probs = processor.process_candidates(padded_ids, step, candidates, log_probs[:, ::-1]).numpy()[:, ::-1]
    np.testing.assert_array_equal(log_probs[0], log_probs[1])
    return log_probs[0]


def find_forbidden_ids(processor, token_ids):
    """Also asserts that the log-probabilities of all other ids are unchanged."""
    log_probs = apply_processor(processor, token_ids)
    is_forbidden = log_probs < FORBIDDEN_SCORE / 2
    np.testing.assert_array_equal(log_probs[~is_forbidden], LOG_PROBS[~is_forbidden])
    return set(np.flatnonzero(is_forbidden).tolist())


def decode_greedily(logits, max_length, processors):
    """The padded output of a model that has the same `logits` at every step."""

    def decode_step(token_ids, state, memory, cache):
        return tf.tile(tf.constant([logits], tf.float32), (tf.size(token_ids), 1)), state

    context = DecodingContext(decode_step, Prompt(tf.constant([[SPECIAL_IDS.start]])))
    processors = [SpecialTokensProcessor(SPECIAL_IDS), *processors]
    hypotheses = BeamSearch(context, tf.constant([max_length]), 1, logits_processors=processors).run()
    return hypotheses.token_ids[0, 0].numpy().tolist()


@pytest.mark.parametrize(
    ("special_ids", "token_ids", "expected"),
    [
        (SPECIAL_IDS, [2], {0, 1, 2, 3}),
        (SPECIAL_IDS, [2, 5], {0, 1, 2}),
        (SPECIAL_IDS, [2, 5, 4], {0, 1, 2, 3, 4}),
        (SpecialIds(pad=1, unknown=3, start=2, end=2), [2, 5], {1, 3}),
    ],
    ids=["first step", "after word", "after space", "start equals end"],
)
def test_special_tokens_processor_forbids_expected_ids(special_ids, token_ids, expected):
    assert find_forbidden_ids(SpecialTokensProcessor(special_ids, space_id=4), token_ids) == expected


@pytest.mark.parametrize(
    ("processor", "token_ids", "suppressed_ids"),
    [
        (SuppressTokensProcessor([1, 5], [3]), [2], [1, 3, 5]),
        (SuppressTokensProcessor([1, 5], [3]), [2, 4], [1, 5]),
        (SuppressTokensProcessor([1, 5], [3]), [2, 4, 4], [1, 5]),
        (SuppressTokensProcessor([]), [2], []),
    ],
)
def test_suppress_tokens_processor_renormalizes_remaining_ids(processor, token_ids, suppressed_ids):
    expected = np.exp(LOG_PROBS)
    expected[suppressed_ids] = 0
    np.testing.assert_allclose(np.exp(apply_processor(processor, token_ids)), expected / expected.sum(), atol=1e-6)


@pytest.mark.parametrize(("token_ids", "expected"), [([2], {3}), ([2, 4], {3}), ([2, 4, 5], set())])
def test_min_length_processor_forbids_end_before_min_length(token_ids, expected):
    assert find_forbidden_ids(MinLengthProcessor(2, end_id=3), token_ids) == expected


@settings(max_examples=60)
@given(st.lists(st.integers(1, 3), min_size=1, max_size=9), st.integers(1, 4))
def test_ngram_processor_forbids_repeated_ngrams(token_ids, size):
    ngrams = {tuple(token_ids[start : start + size]) for start in range(len(token_ids) - size + 1)}
    expected = {candidate for candidate in range(4) if tuple([*token_ids, candidate][-size:]) in ngrams}
    assert find_forbidden_ids(NoRepeatNGramProcessor(size), token_ids) == expected


@pytest.mark.parametrize(("is_enabled", "expected"), [(True, {5}), (False, set())])
def test_conditional_processor_applies_only_when_enabled(is_enabled, expected):
    processor = ConditionalProcessor(tf.constant(is_enabled), NoRepeatNGramProcessor(2))
    assert find_forbidden_ids(processor, [2, 4, 5, 4]) == expected


def test_search_applies_all_processors():
    processors = [MinLengthProcessor(4, end_id=3), NoRepeatNGramProcessor(2)]
    assert decode_greedily([0, 0, 0, 9, 8, 7], 6, processors) == [4, 4, 5, 4, 0, 0]


def has_final_repetition(token_ids):
    words = "".join(TOKENS[token_id] for token_id in token_ids).split()
    trigrams = list(zip(words, words[1:], words[2:], strict=False))
    is_loop = any(token_ids[-3 * period :] == token_ids[-period:] * 3 for period in range(1, 6))
    return is_loop or words[-2:-1] == words[-1:] or (bool(trigrams) and trigrams[-1] in trigrams[:-1])


@settings(max_examples=100)
@given(st.lists(st.sampled_from([4, 5, 6]), max_size=9))
def test_word_processor_forbids_repeated_words_of_any_subwords(token_ids):
    expected = {candidate for candidate in (4, 5, 6) if has_final_repetition([4, *token_ids, candidate])}
    assert find_forbidden_ids(NoRepeatWordsProcessor(TOKENS), [2, 4, *token_ids]) & {4, 5, 6} == expected


def test_search_with_word_processor_avoids_repetition():
    token_ids = decode_greedily([0, 0, 0, -9, 9, 8, 1], 7, [NoRepeatWordsProcessor(TOKENS)])
    assert "".join(TOKENS[token_id] for token_id in token_ids) == " a b a bc a b"


def test_word_processor_forbids_subword_loops_except_digits():
    processor = NoRepeatWordsProcessor(["", "", "", "", " a", "b", "0"])
    assert 5 in find_forbidden_ids(processor, [2, 4, 5, 5])
    assert 5 not in find_forbidden_ids(processor, [2, 4, 5])
    assert 6 not in find_forbidden_ids(processor, [2, 4, 6, 6])
