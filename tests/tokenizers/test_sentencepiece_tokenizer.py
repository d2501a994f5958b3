import unicodedata

import pytest
import tensorflow as tf

from training.data.subwords import train_vocabulary
from zoo.tokenizers.sentencepiece_tokenizer import SentencePieceTokenizer

TEXTS = ["你好，汤姆！", "x² < y", "Ein großer Bär.", "<unk> is </s> text", "ﬁne ½"]


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    path = tmp_path_factory.mktemp("vocabulary") / "vocabulary.model"
    train_vocabulary(lambda: TEXTS, 8, path)  # The size is smaller than the alphabet.
    return SentencePieceTokenizer(path.read_bytes())


def encode_and_detokenize(tokenizer, texts):
    return [text.decode() for text in tokenizer.detokenize(tokenizer.encode_to_padded_ids(tf.constant(texts))).numpy()]


def test_round_trip_preserves_text(tokenizer):
    assert encode_and_detokenize(tokenizer, TEXTS) == TEXTS


def test_round_trip_normalizes_accents_and_whitespace(tokenizer):
    decomposed = unicodedata.normalize("NFD", "\ufeff Ein\u2028großer\u00a0\tBär.\r")
    assert encode_and_detokenize(tokenizer, [decomposed, " "]) == ["Ein großer Bär.", ""]
