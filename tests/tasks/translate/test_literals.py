import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from training.core.registry import read_dataset
from training.recipes import load_data_recipe
from training.tasks.translate.task import TranslateTask
from zoo.tasks.translate.literals import Literals
from zoo.tasks.translate.sentences import split_lines

EXAMPLES = [
    *("https://example.com/track?id=4471&lang=en", "www.example.com/en/forms", "new.orders@example.com", "report.pdf"),
    *("{first_name}", "{{count}}", "%s", "%(total).2f", "<br/>", "&amp;", "`ls -l`", "/usr/local/bin", "@anna", "[7]"),
    *("🎉", "☀️", "👩‍👧", "ORD-2027-00481", "#A77-3920", "user_id", "1Z999AA1", "1,250.50", "+49-30-1234567", "2027"),
]


def decode_strings(tensor):
    return [text.decode() for text in tensor.numpy()]


@pytest.mark.parametrize("literal", EXAMPLES)
def test_literal_is_masked_by_one_placeholder(literal):
    masked = Literals(tf.constant([f"See {literal}, or ({literal})."])).mask_sentences()
    assert decode_strings(masked) == ["See [1], or ([2])."]


def test_prose_has_no_literals():
    text = "On the 21st, a 35-year-old e.g. paid 15% of $20 (and/or less) for 10km, at 5:30 p.m. in the U.S."
    assert Literals(tf.constant([text])).counts.numpy().tolist() == [0]


@given(st.lists(st.lists(st.sampled_from([*EXAMPLES, "word", "<b>Save</b>"]), max_size=12), max_size=4))
def test_restoring_reverses_masking(rows):
    sentences = [" and ".join(row) for row in rows]
    literals = Literals(tf.constant(sentences, tf.string))
    assert decode_strings(literals.restore_literals(literals.mask_sentences())) == sentences


def test_omitted_literal_is_appended_and_unknown_placeholder_is_dropped():
    literals = Literals(tf.constant(["Hi {a} and {b}", "No {c}"]))
    assert decode_strings(literals.restore_literals(tf.constant(["[2] hallo", "Nein[2]"]))) == [
        "{b} hallo {a}",
        "Nein {c}",
    ]


@pytest.mark.parametrize(
    ("source", "translation", "is_missing"),
    [
        ("1,250.50", "1.250,50", False),
        ("100,000 and COVID-19", "COVID-19-Fälle: 100 000", False),
        ("1,250.50", "1,250,50", True),
        ("%s of %s", "%s von", True),
        ("v1.2.3", "v1,2,3", True),
        ("She is 100 percent sure.", "Sie ist hundertprozentig sicher.", False),
        ("about 1000 people", "etwa tausend Menschen", False),
        ("at 5.30pm on Saturday", "am Samstag um 17.30 Uhr", False),
        ("at 11.45 P.M.", "um 23.45 Uhr", False),
        ("She is 101 percent sure.", "Sie ist sicher.", True),
        ("Go to room 100.", "Gehen Sie zum Raum.", True),
        ("5.30 amperes", "17.30 Ampere", True),
        ("100 percent of {count}", "hundert Prozent", True),
        ("Call 116 123 or 0800 555 111", "Rufen Sie 116 123 oder 0800 555 111 an", False),
        ("Call 116 123", "Rufen Sie 116 an", True),
        ("12 500,75 euros", "12,500.75 euros", False),
    ],
)
def test_find_incomplete_rows_allows_localized_and_rewritable_numbers(source, translation, is_missing):
    losses = Literals(tf.constant(["a", source])).find_incomplete_rows(tf.constant([source, translation]))
    assert losses.numpy().tolist() == [False, is_missing]


def test_find_dropped_placeholders_flags_incomplete_translations():
    sources = ["Hi {a} and {b}", "Hi {a} and {b}", "Hi {a} and {b}", "Hi {a}", "Hi", "At 5.30pm"]
    translations = ["[2] und [1]", "Hallo [1]", "[1] und [1]", "Hallo [2]", "Hallo [1]", "Um 17.30 Uhr"]
    is_dropped = Literals(tf.constant(sources)).find_dropped_placeholders(tf.constant(translations))
    assert is_dropped.numpy().tolist() == [False, True, True, True, False, True]


def test_append_missing_literals_appends_only_missing_literals():
    sources = ["Hi {a}, {b} and {c}", "Hi {a}", "Hi", "Pay 1,250.50 by 5.30pm to @anna"]
    translations = ["Hallo {b}", "Hallo {a}", "Hallo", "Zahle 1.250,50 bis 17.30 Uhr"]
    outputs = Literals(tf.constant(sources)).append_missing_literals(tf.constant(translations))
    assert decode_strings(outputs) == ["Hallo {b} {a} {c}", "Hallo {a}", "Hallo", "Zahle 1.250,50 bis 17.30 Uhr @anna"]


def test_append_missing_literals_appends_only_missing_copies_of_repeated_literal():
    literals = Literals(tf.constant(["%s of %s", "%s of %s"]))
    assert decode_strings(literals.append_missing_literals(tf.constant(["%s von", "von"]))) == [
        "%s von %s",
        "von %s %s",
    ]


def test_split_lines_keeps_prefixes_and_joins_wrapped_sentence():
    wrapped = "This sentence is so long that an editor wrapped it just after the"
    lines, prefixes = split_lines(tf.constant([f"  Hi,\r\n\r\n- one\n  2. two\n{wrapped}\nmargin.\n", " \n"]), True)
    assert decode_strings(lines.values) == ["Hi,", "one", "two", f"{wrapped} margin.", "", ""]
    assert decode_strings(prefixes) == ["  ", "\r\n\r\n- ", "\n  2. ", "\n", "\n", ""]


@pytest.mark.parametrize(
    ("make_pair", "expected"),
    [
        (lambda index: (f"Hello {{user{index}}}", f"Hallo {{user{index}}}"), True),
        (lambda index: (f"1984-03-{index}", "March"), False),
        (lambda index: ("ab " * index, "cde " * index), True),
        (lambda index: ("ab " * index, "c" * int(np.random.default_rng(index).integers(1, 40))), False),
    ],
    ids=["copied", "rewritten", "translation without literals", "answers"],
)
def test_copy_literals_is_resolved_from_training_data(make_pair, expected):
    recipe = load_data_recipe("transformer", {})
    dataset = read_dataset(recipe, [make_pair(index) for index in range(1, 41)])
    assert TranslateTask(recipe, dataset).resolve_recipe(None).copy_literals is expected
