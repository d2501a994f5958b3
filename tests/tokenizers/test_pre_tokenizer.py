import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from training.tasks.tagging.tagged import TaggedSentence, split_document
from training.tasks.tagging.word_rules import infer_word_rules
from zoo.tokenizers.pre_tokenizer import split_words
from zoo.tokenizers.word_rules import WordRules


def split_text(text, rules):
    """The words of `text` joined by spaces, and the indices of the marked words. Also verifies the offsets."""
    result = split_words(tf.constant(["a b", text]), rules, True)
    starts, ends, marked = (result[name].to_list()[1] for name in ("starts", "ends", "marked"))
    sentence = " ".join(text[start:end] for start, end in zip(starts, ends, strict=True))
    assert sentence == result["sentence"].numpy()[1].decode()
    return sentence, [index for index, is_marked in enumerate(marked) if is_marked]


@pytest.mark.parametrize(
    ("text", "words", "marked"),
    [
        ("Tom *chased* the cat.", "Tom chased the cat .", [1]),
        ("Dr. Lee didn't *pay* $3,000.50 (or so)...", "Dr. Lee did n't pay $ 3,000.50 ( or so ) ...", [4]),
        ("She*’s* in the U.S. and *gave up*!", "She ’s in the U.S. and gave up !", [1, 6]),
        ("2 * 3 * 4 at one o'clock", "2 * 3 * 4 at one o'clock", []),
        (
            "Tom paid 2*3 and 4*5, a*b*c or (a)*b*(c).",
            "Tom paid 2 * 3 and 4 * 5 , a * b * c or ( a ) * b * ( c ) .",
            [],
        ),
        ("Copy *.txt and *.csv, **now**", "Copy * . txt and * . csv , * * now * *", []),
        ("I *have* *been* (*told*) he *did*n't", "I have been ( told ) he did n't", [1, 2, 4, 7]),
        ("J. R. Smith has plan B.", "J. R. Smith has plan B .", []),
        ("See https://a.org/it's, or müller@a.org.", "See https://a.org/it's , or müller@a.org .", []),
        ("\ufeffe\u0301te\u0301\u00a0👩‍👧🇩🇪!", "e\u0301te\u0301 👩‍👧 🇩🇪 !", []),
    ],
)
def test_split_words_follows_treebank_conventions(text, words, marked):
    assert split_text(text, WordRules()) == (words, marked)


@given(st.text("abÉ.'’ \t*-1,n:/@t北😀", max_size=30), st.sampled_from([True, False, "auto"]))
def test_split_words_removes_only_whitespace_and_markers(text, choice):
    words, _ = split_text(text, WordRules(**dict.fromkeys(WordRules.model_fields, choice)))
    assert words.replace(" ", "").replace("*", "") == "".join(text.split()).replace("*", "")


@pytest.mark.parametrize(
    ("data", "text", "words"),
    [
        ("@tom_1 likes #fun :)", "Hi @john_doe, #nlp :-)", "Hi @john_doe , #nlp :-)"),
        ("@ tom likes # fun", "Hi @john_doe, #nlp", "Hi @ john_doe , # nlp"),
        ("a well-known man isn't", "It's up-to-date.", "It's up-to-date ."),
        ("a well - known man is n't", "It's up-to-date.", "It 's up - to - date ."),
        ("王 小 明 住 在 北 京 。", "他有iPhone了。", "他 有 iPhone 了 。"),
        ("王 小 明 有 2 0 个", "他有12个", "他 有 1 2 个"),
        ("王小明 住 在 北京 。", "他 住在 上海。", "他 住在 上海 。"),
    ],
)
def test_inferred_rules_match_training_data(data, text, words):
    assert split_text(text, infer_word_rules([data.split()], WordRules()))[0] == words


def test_split_document_keeps_spans_intact():
    tags = ("O", "B-X", "I-X", "I-X", "O", "B-X", "O")
    parts = split_document(TaggedSentence(tuple("abcdefg"), None, tags, ""), 2)
    assert ["".join(part.words) for part in parts] == ["abcd", "ef", "g"]
