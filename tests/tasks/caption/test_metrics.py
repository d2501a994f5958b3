import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider

from training.tasks.caption.metrics import compute_caption_scores, split_caption


@given(st.integers(0, 999))
def test_caption_scores_match_coco_scorer(seed):
    rng = random.Random(seed)

    def make_sentence():
        return " ".join(rng.choices("abc", k=rng.randint(1, 12)))

    captions = [make_sentence() for _ in range(20)]
    references = [[make_sentence() for _ in range(rng.randint(1, 5))] for _ in captions]
    coco = dict(enumerate(references)), {index: [caption] for index, caption in enumerate(captions)}
    bleu = [100 * score for score in Bleu(4).compute_score(*coco, verbose=0)[0]]
    expected = [*bleu, Cider().compute_score(*coco)[0]]
    assert list(compute_caption_scores(captions, references).values()) == pytest.approx(expected, abs=1e-4)


def test_split_caption_lowercases_and_strips_punctuation():
    assert split_caption("A man's T-shirt, größer!") == ["a", "man", "'s", "t-shirt", "größer"]
    assert split_caption("一只cat。 कुत्ता") == ["一", "只", "cat", "कुत्ता"]
