import tensorflow as tf
import tensorflow_text
from hypothesis import example, given, settings
from hypothesis import strategies as st

from zoo.tokenizers.normalization import casefold_text


@settings(max_examples=200)
@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="’"), max_size=6), max_size=5))
@example(["Straße", "İI", "ＣＡＴ", "ﬁ½", "ΟΔΟΣ", "E\u0301", "ᾼ\u0301", "a\u00adb", "\u1100\u1161", "𝐀", ""])
def test_casefold_text_matches_icu(words):
    words = tf.constant(words, tf.string)
    assert casefold_text(words).numpy().tolist() == tensorflow_text.case_fold_utf8(words).numpy().tolist()
