"""CTC's prefix scores against a sum over every path."""

from collections import Counter
from itertools import groupby, product

import numpy as np
import pytest
import tensorflow as tf

from zoo.common.types import Prompt, SpecialIds
from zoo.generation.beam_search import BeamSearch
from zoo.generation.context import DecodingContext
from zoo.generation.ctc import add_ctc_scores
from zoo.generation.logits_processors import SpecialTokensProcessor

SPECIAL_IDS = SpecialIds()
VOCABULARY_SIZE = 6
FRAME_IDS = (SPECIAL_IDS.pad, 4, 5)  # the blank and two letters


def sum_path_probabilities(probabilities):
    """For frame `probabilities` [S, V], the total probability of each text, by enumerating all paths."""
    totals = Counter()
    for path in product(FRAME_IDS, repeat=len(probabilities)):
        text = tuple(token_id for token_id, _ in groupby(path) if token_id != SPECIAL_IDS.pad)
        totals[text] += probabilities[range(len(path)), path].prod()
    return totals


@pytest.mark.parametrize("weight", [1.0, 0.4])
def test_joint_ctc_and_decoder_scores_match_brute_force(weight):
    rng = np.random.default_rng(0)
    frame_counts = [4, 2]
    is_frame_id = np.isin(range(VOCABULARY_SIZE), FRAME_IDS)
    logits = np.where(is_frame_id, rng.normal(0, 1.5, (2, 4, VOCABULARY_SIZE)), -60).astype("float32")
    bigrams = tf.nn.log_softmax(rng.normal(size=(VOCABULARY_SIZE, VOCABULARY_SIZE)).astype("float32"))

    def decode_step(token_ids, state, memory, cache):
        return tf.gather(bigrams, cache.gather_active(token_ids)), state

    @tf.function(autograph=False)
    def run_search():
        context = DecodingContext(decode_step, Prompt(tf.fill((2, 1), SPECIAL_IDS.start)))
        context = add_ctc_scores(context, tf.constant(logits), tf.sequence_mask(frame_counts), weight, SPECIAL_IDS)
        processors = [SpecialTokensProcessor(SPECIAL_IDS)]
        return BeamSearch(context, tf.constant([5, 5]), 40, logits_processors=processors).run()

    hypotheses = run_search()
    for row, frame_count in enumerate(frame_counts):
        expected = {}
        for text, probability in sum_path_probabilities(tf.nn.softmax(logits[row, :frame_count]).numpy()).items():
            if text:
                decoder_log_prob = bigrams.numpy()[[SPECIAL_IDS.start, *text], [*text, SPECIAL_IDS.end]].sum()
                expected[text] = weight * np.log(probability) + (1 - weight) * decoder_log_prob
        best_texts = sorted(expected, key=expected.get, reverse=True)[:4]
        assert [tuple(ids[ids > 0]) for ids in hypotheses.token_ids[row, :4].numpy()] == best_texts
        np.testing.assert_allclose(hypotheses.scores[row, :4], [expected[text] for text in best_texts], atol=1e-3)
