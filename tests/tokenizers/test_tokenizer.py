"""The shared interface of the four tokenizers, against reference implementations in Python."""

import io
import string
import unicodedata
from collections.abc import Callable
from itertools import accumulate, groupby, pairwise
from typing import NamedTuple

import pytest
import regex
import sentencepiece
import tensorflow as tf
from hypothesis import example, given, settings
from hypothesis import strategies as st

from zoo.common.types import SpecialIds
from zoo.tokenizers.byte_pair_tokenizer import CHARACTER_BYTES, BytePairTokenizer
from zoo.tokenizers.sentencepiece_tokenizer import SentencePieceTokenizer
from zoo.tokenizers.tokenizer import Tokenizer
from zoo.tokenizers.word_tokenizer import WordTokenizer
from zoo.tokenizers.wordpiece_tokenizer import WordPieceTokenizer

SPECIAL_IDS = SpecialIds()
UNKNOWN = SPECIAL_IDS.unknown
FRAGMENTS = [
    *("a", "b", "ab", "e", "A", "Ab", "1", ",", "'s"),
    *("\u00e9", "e\u0301", "\u00c9", "E\u0301", "\u0301", "\u0130"),  # accents in NFC, in NFD and without a base
    *("😀", "👩\u200d👧", "❤\ufe0f", "北", "京", "\ud55c", "\u1112\u1161\u11ab"),  # Hangul in NFC and in NFD
    *(" ", "   ", "\t", "\r\n", "\u00a0", "\u3000", "\ufeff", "\x00"),
    *("\u200b", "\u00ad"),  # invisible, but not whitespace
]
batches = st.lists(st.lists(st.sampled_from(FRAGMENTS), max_size=10).map("".join), max_size=4)


class Unit(NamedTuple):
    """A normalized character or byte, or a token, with its offsets in the original text."""

    value: str | int
    start: int
    end: int


class Case(NamedTuple):
    tokenizer: Tokenizer
    tokenize_word: Callable[[list[Unit], bool], list[Unit]]  # the reference: (characters, is_first) -> tokens


def normalize_nfc(text):
    return unicodedata.normalize("NFC", text)


def split_characters(word, offset):
    """The NFC characters of `word`, each with the offsets of the combining sequence that it is part of."""
    clusters = []
    for character in word:
        is_mark = unicodedata.category(character).startswith("M")
        if clusters and (is_mark or len(normalize_nfc(clusters[-1] + character)) == 1):
            clusters[-1] += character
        else:
            clusters.append(character)
    spans = pairwise(accumulate(map(len, clusters), initial=offset))
    return [
        Unit(character, start, end)
        for cluster, (start, end) in zip(clusters, spans, strict=True)
        for character in normalize_nfc(cluster)
    ]


def compute_expected_tokens(case, text):
    tokens = []
    for index, match in enumerate(regex.finditer(r"[^\s\p{Z}\p{Cc}\ufeff]+", text)):
        tokens += case.tokenize_word(split_characters(match[0], match.start()), index == 0)
    return tokens


def join_values(units):
    return "".join(unit.value for unit in units)


def locate_tokens(token_ids, lengths, units):
    """The tokens of `token_ids`, which cover consecutive `units`, as many as their `lengths`."""
    spans = pairwise(accumulate(lengths, initial=0))
    return [
        Unit(token_id, units[first].start, units[stop - 1].end)
        for token_id, (first, stop) in zip(token_ids, spans, strict=True)
    ]


def prepend_space(symbol, characters):
    """A word's leading space has an empty range at the start of the word."""
    return [Unit(symbol, characters[0].start, characters[0].start), *characters]


def make_word_case():
    words = ["a", "ab", "\u00e9", "北", "\ud55c"]

    def tokenize_word(characters, is_first):
        word = normalize_nfc(regex.sub(r"\p{Default_Ignorable_Code_Point}", "", join_values(characters)).casefold())
        return locate_tokens([2 + words.index(word) if word in words else UNKNOWN], [len(characters)], characters)

    return Case(WordTokenizer(words), tokenize_word)


def make_wordpiece_case(lowercase):
    subwords = ["a", "b", "ab", "e", "i", "s", "A", "\u00e9", "\u0301", "😀", "\ud55c", "\u1112", "\u1161", "\u11ab"]
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", ",", "北", *subwords, *(f"##{subword}" for subword in subwords)]
    vocabulary = {token: token_id for token_id, token in enumerate(tokens)}

    def normalize_character(character):
        if unicodedata.category(character) == "Cf":
            return ""
        return regex.sub(r"\p{Mn}", "", unicodedata.normalize("NFD", character)).lower() if lowercase else character

    def match_longest_subwords(part):
        remainder = join_values(part)
        token_ids = []
        lengths = []
        while remainder:
            prefix = "##" if token_ids else ""
            length = max((size for size in (1, 2) if prefix + remainder[:size] in vocabulary), default=0)
            if not length:
                return locate_tokens([UNKNOWN], [len(part)], part)
            token_ids.append(vocabulary[prefix + remainder[:length]])
            lengths.append(len(remainder[:length]))
            remainder = remainder[length:]
        return locate_tokens(token_ids, lengths, part)

    def tokenize_word(characters, is_first):
        units = [unit._replace(value=value) for unit in characters for value in normalize_character(unit.value)]
        parts = []
        for is_isolated, group in groupby(units, lambda unit: unit.value in string.punctuation + "北京"):
            part = list(group)
            parts += [[unit] for unit in part] if is_isolated else [part]
        return [token for part in parts for token in match_longest_subwords(part)]

    return Case(WordPieceTokenizer(vocabulary, SPECIAL_IDS, lowercase), tokenize_word)


def make_byte_pair_case(add_prefix_space):
    byte_symbols = {byte: symbol for symbol, byte in CHARACTER_BYTES.items()}

    def convert_to_symbols(text):
        return "".join(byte_symbols[byte] for byte in text.encode())

    # Two merges produce part of a character, and the last one spans the boundary between two characters.
    merges = [
        *map(convert_to_symbols, ["ab", " a", " ab", "\u00e9", "'s"]),
        convert_to_symbols("北")[:2],
        convert_to_symbols("😀")[2:],
        convert_to_symbols("北a")[2:],
    ]
    tokens = ["<pad>", "<unk>", "<s>", "</s>", *CHARACTER_BYTES, *merges]
    vocabulary = {token: token_id for token_id, token in enumerate(tokens)}

    def apply_merges(symbols):
        while ranks := [
            (merges.index(a + b), index) for index, (a, b) in enumerate(pairwise(symbols)) if a + b in merges
        ]:
            rank, index = min(ranks)
            symbols[index : index + 2] = [merges[rank]]
        return symbols

    def tokenize_word(characters, is_first):
        if add_prefix_space or not is_first:
            characters = prepend_space(" ", characters)
        parts = regex.findall(r"'s| ?\pL+| ?\pN+| ?[^ \pL\pN]+", join_values(characters))
        subwords = [subword for part in parts for subword in apply_merges(list(convert_to_symbols(part)))]
        byte_units = [unit for unit in characters for _ in unit.value.encode()]
        return locate_tokens([vocabulary[subword] for subword in subwords], map(len, subwords), byte_units)

    return Case(BytePairTokenizer(vocabulary, merges, SPECIAL_IDS, add_prefix_space), tokenize_word)


def train_sentencepiece_model(normalization_rule):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["ab ab abe a\u00e9 b\u00e9 A 北 \ud55c😀 , f i"]),
        model_writer=model,
        model_type="bpe",
        vocab_size=20,
        character_coverage=1.0,
        normalization_rule_name=normalization_rule,
        minloglevel=2,
        pad_id=SPECIAL_IDS.pad,
        unk_id=SPECIAL_IDS.unknown,
        bos_id=SPECIAL_IDS.start,
        eos_id=SPECIAL_IDS.end,
    )
    return model.getvalue()


def make_sentencepiece_case():
    model = train_sentencepiece_model("identity")
    processor = sentencepiece.SentencePieceProcessor(model_proto=model)

    def tokenize_word(characters, is_first):
        word = join_values(characters)
        lengths = map(len, processor.encode(word, out_type=str))
        return locate_tokens(processor.encode(word), lengths, prepend_space("▁", characters))

    return Case(SentencePieceTokenizer(model), tokenize_word)


CASE_FACTORIES = {
    "word": make_word_case,
    "uncased WordPiece": lambda: make_wordpiece_case(lowercase=True),
    "cased WordPiece": lambda: make_wordpiece_case(lowercase=False),
    "byte-pair": lambda: make_byte_pair_case(add_prefix_space=False),
    "byte-pair with prefix space": lambda: make_byte_pair_case(add_prefix_space=True),
    "SentencePiece": make_sentencepiece_case,
}


def list_encoded_tokens(encoding):
    """By row, a `Unit` for each token."""
    rows = zip(*(column.to_list() for column in encoding), strict=True)
    return [list(map(Unit, *row, strict=True)) for row in rows]


@pytest.fixture(scope="module", params=CASE_FACTORIES)
def case(request):
    return CASE_FACTORIES[request.param]()


@pytest.fixture(scope="module")
def tokenize_batch(case):
    """A traced function that returns the results of `tokenize` and of `tokenize_with_offsets`."""
    return tf.function(
        lambda text: (case.tokenizer.tokenize(text), case.tokenizer.tokenize_with_offsets(text)),
        input_signature=[tf.TensorSpec([None], tf.string)],
        autograph=False,
    )


@settings(max_examples=60)
@given(texts=batches)
@example(texts=[])
@example(texts=["", " \t", "\u200b"])
@example(texts=["", "  Ab e\u0301b\u00e9,\u00a0北京a😀 ", "\u200b a\u00adb \u0301a", "\u1112\u1161\u11abab a"])
def test_ids_and_offsets_match_reference(case, tokenize_batch, texts):
    token_ids, encoding = tokenize_batch(tf.constant(texts, tf.string))
    assert encoding.token_ids.to_list() == token_ids.to_list()
    assert list_encoded_tokens(encoding) == [compute_expected_tokens(case, text) for text in texts]


def test_wordpiece_unknown_token_covers_overlong_word():
    encoding = make_wordpiece_case(lowercase=True).tokenizer.tokenize_with_offsets(tf.constant(["a" * 101 + ",b"]))
    [tokens] = list_encoded_tokens(encoding)
    assert tokens[0].value == UNKNOWN
    assert [(token.start, token.end) for token in tokens] == [(0, 101), (101, 102), (102, 103)]


def test_sentencepiece_offsets_account_for_deleted_and_expanded_characters():
    tokenizer = SentencePieceTokenizer(train_sentencepiece_model("nmt_nfkc"))
    text = "\u200bab, ,\ufb01"  # The model deletes the zero-width space, and expands the ligature to "fi".
    [tokens] = list_encoded_tokens(tokenizer.tokenize_with_offsets(tf.constant([text])))
    substrings = [text[token.start : token.end] for token in tokens if token.value != tokenizer.space_id]
    assert substrings == ["ab", ",", ",", "\ufb01", "\ufb01"]
