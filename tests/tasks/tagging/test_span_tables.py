import csv
import json

import pyarrow.parquet
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from training.core.registry import read_dataset
from training.recipes import load_data_recipe
from zoo.tokenizers.pre_tokenizer import split_words
from zoo.tokenizers.word_boundaries import split_string
from zoo.tokenizers.word_rules import WordRules

TEXT = "  Dr. Ada Quorn didn't see 😀 Tarnwick's U.S. mill."
SPANS = [(6, 15, "per"), (29, 37, "Place name")]
WORDS = "Dr. Ada Quorn did n't see 😀 Tarnwick 's U.S. mill ."
TAGS = "O B-PER I-PER O O O O B-PLACE_NAME O O O O"
VALUES = [{"start": start, "end": end, "text": TEXT[start:end], "labels": [label]} for start, end, label in SPANS]
EXPORTS = {
    "doccano": {"id": 1, "text": TEXT, "label": SPANS},
    "doccano with relations": {
        "text": TEXT,
        "entities": [
            {"id": 3, "label": label, "start_offset": start, "end_offset": end} for start, end, label in SPANS
        ],
    },
    "Prodigy": {
        "text": TEXT,
        "tokens": [{"text": "Dr.", "start": 2, "end": 5}],
        "spans": [{"start": start, "end": end, "label": label} for start, end, label in SPANS],
        "answer": "accept",
    },
    "Label Studio": {"data": {"text": TEXT}, "annotations": [{"result": [{"value": value} for value in VALUES]}]},
    "Label Studio, minimal": {"text": TEXT, "label": VALUES},
}


def read_rows(path):
    dataset = read_dataset(load_data_recipe("bert", {}), path)
    return [(" ".join(row.words), " ".join(row.tags)) for row in dataset.rows], list(dataset.report.skipped.values())


@pytest.mark.parametrize("record", EXPORTS.values(), ids=EXPORTS)
def test_span_offsets_convert_to_tagged_words(record, tmp_path):
    (tmp_path / "a.jsonl").write_text(json.dumps(record))
    assert read_rows(tmp_path / "a.jsonl") == ([(WORDS, TAGS)], [])


def test_csv_cell_with_json_spans_is_parsed(tmp_path):
    with (tmp_path / "a.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, quoting=csv.QUOTE_ALL).writerows([("label", "text"), (json.dumps(VALUES), TEXT)])
    assert read_rows(tmp_path / "a.csv") == ([(WORDS, TAGS)], [])


def test_span_labels_are_normalized_to_nfc(tmp_path):
    records = [
        {"text": text, "label": [[0, 4, label]]} for text, label in [("Oslo", "Cit\u00e9"), ("Bern", "Cite\u0301")]
    ]
    (tmp_path / "a.json").write_text(json.dumps(records))
    assert sorted(read_rows(tmp_path / "a.json")[0]) == [("Bern", "B-CITÉ"), ("Oslo", "B-CITÉ")]


def test_overlapping_and_out_of_range_spans_are_skipped_and_reported(tmp_path):
    records = [{"text": TEXT, "label": spans} for spans in (SPANS, [(6, 15, "A"), (9, 20, "B")], [(6, 99, "A")])]
    (tmp_path / "a.json").write_text(json.dumps(records))
    rows, (overlap, out_of_range) = read_rows(tmp_path / "a.json")
    assert rows == [(WORDS, TAGS)] and "overlap" in overlap and "do not match" in out_of_range


@pytest.mark.parametrize("as_list", [False, True])
def test_integer_tags_use_names_from_parquet_metadata(as_list, tmp_path):
    label = {"_type": "ClassLabel", "names": ["O", "B-PER", "I-PER"]}
    features = {"ner_tags": [label] if as_list else {"_type": "Sequence", "feature": label}}
    records = [{"tokens": ["Ada", "Quorn", "left"], "ner_tags": [1, 2, 0]}]
    table = pyarrow.Table.from_pylist(records, metadata={"huggingface": json.dumps({"info": {"features": features}})})
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet")
    assert read_rows(tmp_path / "a.parquet") == ([("Ada Quorn left", "B-PER I-PER O")], [])


@given(st.text("abÉ.' -1,n:/@t北😀", max_size=30))
def test_split_string_matches_graph_split_words(text):
    word_rules = WordRules(ideographs=False)
    assert (
        split_string(text, word_rules)
        == split_words(tf.constant([text]), word_rules, False)["sentence"][0].numpy().decode().split()
    )
