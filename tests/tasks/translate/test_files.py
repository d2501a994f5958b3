import csv
import datetime
import gzip
import json
import subprocess
import sys
import unicodedata

import openpyxl
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from training.data import text_files
from training.data.dataset import DataSource
from training.data.splits import SPLITS
from training.recipes import load_data_recipe
from training.tasks.translate.corpus import Corpus
from training.tasks.translate.dates import spell_date
from training.tasks.translate.metrics import compute_translation_scores
from zoo import InputError

PAIRS = [('"Hi", he said', "Grüß dich; gut"), ("a b", "你好，汤姆！"), ("x², y", 'ein " Zoll')]
SOURCES, TARGETS = ("".join(f"{text}\n" for text in side) for side in zip(*PAIRS, strict=True))
TSV = "".join(f"{source}\t{target}\n" for source, target in PAIRS)


def format_csv(separator, *header):
    rows = [header, *PAIRS] if header else PAIRS
    return "".join(separator.join('"{}"'.format(cell.replace('"', '""')) for cell in row) + "\n" for row in rows)


FORMATS = {
    "aligned": {"train.en": SOURCES, "train.de": TARGETS, "README.md": "about"},
    "gzipped": {"train.lc.en.gz": SOURCES, "train.lc.de.gz": TARGETS},
    "roles": {"source.txt": SOURCES, "target.txt": TARGETS + "\n"},
    "underscores": {"Train_EN.txt": SOURCES, "Train_DE.txt": TARGETS},
    "windows": {"a.src": "\ufeff" + SOURCES.replace("\n", "\r\n"), "a.tgt": unicodedata.normalize("NFD", TARGETS)[:-1]},
    "unicode line breaks": {"a.en": SOURCES.replace("a b", "a\u2028\x85\f\rb"), "a.de": TARGETS},
    "tsv": {"pairs.tsv": TSV},
    "credits": {"cmn.txt": TSV.replace("\n", "\tCC-BY 2.0, tatoeba.org\n"), "_about.txt": "a\tb"},
    "header": {"pairs.tsv": "My pairs, 2024\n\nEnglish\tGerman\n" + TSV.replace("\n", "\n\t\n")},
    "provenance": {
        "pairs.tsv": "source\tsource_text\ttarget_text\n"
        + "".join(f"web\t{source}\t{target}\n" for source, target in PAIRS)
    },
    "with log file": {"train.tsv": TSV, "train_log.txt": "epoch 1\tloss 3\n"},
    "with source-only file": {"license_plates.tsv": TSV, "test.txt": SOURCES},
    "list as first value": {
        "a.jsonl": "".join(json.dumps({"data": [1], "en": source, "de": target}) + "\n" for source, target in PAIRS)
    },
    "csv": {"pairs.csv": format_csv(",", "Question", "Answer")},
    "bare CR": {"pairs.csv": format_csv(",", "en", "de").replace("\n", "\r")},
    "aligned, bare CR": {"a.en": SOURCES.replace("\n", "\r"), "a.de": TARGETS},
    "headerless semicolons": {"pairs.csv": format_csv(";")},
    "columns": {"pairs.tsv": "id\tde\ten\n" + "".join(f"7\t{target}\t{source}\n" for source, target in PAIRS)},
    "longer headings": {
        "a.tsv": "\tenglish_text\tGerman Sentence\n" + "".join(f"7\t{source}\t{target}\n" for source, target in PAIRS)
    },
    "from R": {"a.csv": '"en","de"\n' + "".join(f'"7",{row}\n' for row in format_csv(",").splitlines())},
    "from Excel": {
        "a.txt": format_csv("\t", "en", "de")
        .replace('"en"\t"de"', "en\tde")
        .replace('"a b"', "a b")
        .replace('"你好，汤姆！"', "你好，汤姆！")
        .replace('"Grüß dich; gut"', "Grüß dich; gut")
    },
    "mixed suffixes": {
        "train.tsv": TSV.partition("\n")[0],
        "val.txt": TSV.partition("\n")[2],
        "dataset_info.json": "{}",
    },
    "JSON array in jsonl file": {
        "a.jsonl": json.dumps([{"en": source, "de": target} for source, target in PAIRS], indent=1)
    },
    "wrapped": {
        "a.json": json.dumps({"data": [{"src_text": source, "tgt_text": target} for source, target in PAIRS]}, indent=1)
    },
    "jsonl": {
        "pairs.jsonl": "\n\n".join(
            json.dumps({"summary": target, "id": 1, "article": source}) for source, target in PAIRS
        )
    },
    "nested": {
        "pairs.jsonl": "\n".join(json.dumps({"translation": {"de": target, "en": source}}) for source, target in PAIRS)
    },
}


def write_and_read_corpus(directory, files, **direction):
    for name, content in files.items():
        data = content if isinstance(content, bytes) else content.encode()
        (directory / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    return read_corpus(directory, **direction)


def read_corpus(path, **settings):
    return Corpus(load_data_recipe("transformer", settings), [DataSource(path)])


def list_pairs(corpus, split=None):
    return [corpus[index] for index in sorted(corpus.get_indices(split))]


@pytest.mark.parametrize("files", FORMATS.values(), ids=FORMATS)
def test_corpus_formats_yield_same_pairs(files, tmp_path):
    assert list_pairs(write_and_read_corpus(tmp_path, files)) == PAIRS


@pytest.mark.parametrize(
    ("format_name", "direction"),
    [
        ("aligned", {"source": "de"}),
        ("aligned", {"target": "EN"}),
        ("tsv", {"source": 2}),
        ("nested", {"source": "de"}),
    ],
)
def test_direction_setting_reverses_pairs(format_name, direction, tmp_path):
    assert list_pairs(write_and_read_corpus(tmp_path, FORMATS[format_name], **direction)) == [
        pair[::-1] for pair in PAIRS
    ]


def test_unknown_header_is_recognized_with_source_setting(tmp_path):
    assert (
        list_pairs(write_and_read_corpus(tmp_path, {"a.csv": format_csv(",", "Frage", "Antwort")}, source="frage"))
        == PAIRS
    )


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.en": "1\n2\n3\n", "a.de": "1\n2\n"}, "a.en has 3 lines but .*a.de has 2 lines"),
        ({"a.en": "a\nb\n", "a.de": "a\nBär\n".encode("latin-1")}, "a.de, line 2: not UTF-8"),
        ({"a.fr": "a\n", "a.de": "b\n"}, "has de, fr. Choose two"),
        ({"train.en": "a\n", "train.de": "b\n", "val.en": "c\n"}, "val.en has no aligned file for 'de'"),
        ({"a.tsv": "1\tone\teins\n2\ttwo\tzwei\n"}, "no known header.*Choose two"),
        ({"a.tsv": "key\tleft\tright\ns-1\tone\teins\n"}, "no known header.*Choose two"),
        ({"a.txt": "just one\ncolumn, mostly\nof text\n"}, "expected at least two columns"),
        ({"a.csv": "en,de\nyes, sir,ja\n"}, "line 2: 3 cells"),
        ({"a.txt": "a.example\t0.7\tA cow.\t牛。\n" * 3}, "no known header.*3: 'A cow.'.*--set source"),
        ({"a.tsv": "news\tA cow.\tEine Kuh.\n" * 3}, "no known header.*--set source"),
        ({"a.csv": "context,question,answer\nIt rains.,Wet?,Yes.\n"}, r"--set source=context\+question"),
        ({"train.tsv": "de\ten\nHund\tdog\n", "test.tsv": "Katze\tcat\n"}, "different directions"),
        ({"train.tsv": "en\tde\ndog\tHund\n", "test.tsv": "en\tfr\ncat\tchat\n"}, "different directions"),
        ({"a.tmx": "<tmx/>"}, "the TMX format is not supported"),
        ({"a.parquet": "PAR1"}, "not a valid Parquet file"),
        ({"a.xlsx": "PK"}, "not a valid spreadsheet"),
        ({"a.jsonl": '{"en": "a", "de": ["b"]}'}, "line 1: .* contains a list"),
        ({"a.jsonl": '{"en": "a", "de": "b"}\n{"en": \n'}, "line 2: not a JSON object"),
        ({"a.tsv": TSV, "b.tsv": TSV}, "several data files"),
    ],
)
def test_invalid_or_ambiguous_data_raises_error_with_cause(files, message, tmp_path):
    with pytest.raises(InputError, match=message):
        write_and_read_corpus(tmp_path, files)


def get_skip_reasons(corpus):
    return {location.rpartition("/")[2]: reason for location, reason in corpus.report.skipped.items()}


@pytest.mark.parametrize(
    ("files", "skipped_location"),
    [
        ({"a.en": "a\n \nc\n", "a.de": "1\n2\n3\n"}, "a.en, line 2"),
        ({"a.jsonl": '{"en": "a", "de": 1}\n{"en": "b"}\n{"en": "c", "de": 3}'}, "a.jsonl, line 2"),
        ({"a.jsonl": '{"en": "a", "de": 1}\n{"id": 2}\n{"en": "c", "de": 3}'}, "a.jsonl, line 2"),
        ({"a.tsv": "en\tde\na\t1\nb\tstray\t2\nc\t3\n"}, "a.tsv, line 3"),
        ({"a.csv": "My pairs\nen,de\na,1\nc,3\n"}, "a.csv, line 1"),
        ({"a.csv": "en,de\na,1\nc,3\n", "notes.txt": "to do"}, "notes.txt"),
    ],
)
def test_skipped_rows_and_files_are_reported(files, skipped_location, tmp_path):
    corpus = write_and_read_corpus(tmp_path, files)
    assert list_pairs(corpus) == [("a", "1"), ("c", "3")] and list(get_skip_reasons(corpus)) == [skipped_location]


@pytest.mark.parametrize(
    ("stems", "skipped_stems"),
    [
        (["train", "tst2012", "tst2013"], ["vocab", "extra"]),
        (["europarl-v7.de-en", "newstest2013", "newstest2014"], []),
        (["corpus", "devset", "heldout"], []),
    ],
)
def test_file_names_select_splits_and_other_files_are_skipped(stems, skipped_stems, tmp_path):
    corpus = write_and_read_corpus(
        tmp_path, {f"{stem}.{language}": stem for stem in stems + skipped_stems for language in ("en", "de")}
    )
    assert [list_pairs(corpus, split) for split in SPLITS] == [[(stem, stem)] for stem in stems]
    assert set(get_skip_reasons(corpus)) == {
        f"{stem}.{language}" for stem in skipped_stems for language in ("en", "de")
    }


def test_json_key_in_last_record_only_is_detected(tmp_path):
    records = [{"en": f"a {index}", "de": "b"} for index in range(600)] + [{"en": "last", "de": "b", "split": "test"}]
    assert list_pairs(write_and_read_corpus(tmp_path, {"a.jsonl": "\n".join(map(json.dumps, records))}), "test") == [
        ("last", "b")
    ]


def test_quoted_first_row_does_not_make_unbalanced_quote_merge_rows(tmp_path):
    rows = ['"Hello."\t"Hallo."', "Yes.\tJa.", '"So\tAlso', "No.\tNein.", 'End"\tEnde']
    assert list_pairs(write_and_read_corpus(tmp_path, {"vocab.tsv": "\n".join(rows)})) == [
        tuple(row.split("\t")) for row in rows
    ]


def test_instruction_is_prepended_to_input(tmp_path):
    records = [{"instruction": "Say it.", "input": text, "output": "Done."} for text in ("A cow.", "")]
    corpus = write_and_read_corpus(tmp_path, {"a.json": json.dumps(records)})
    assert list_pairs(corpus) == [("Say it. A cow.", "Done."), ("Say it.", "Done.")]
    assert list_pairs(read_corpus(tmp_path, source="input+instruction"))[0] == ("A cow. Say it.", "Done.")


def test_parquet_shards_in_subdirectory_set_splits(tmp_path):
    (tmp_path / "data").mkdir()
    for split, (source, target) in zip(SPLITS, PAIRS, strict=True):
        table = pyarrow.Table.from_pylist([{"id": 1, "translation": {"de": target, "en": source}}])
        pyarrow.parquet.write_table(table, tmp_path / f"data/{split}-00000-of-00001.parquet")
    assert [list_pairs(read_corpus(tmp_path), split) for split in SPLITS] == [[pair] for pair in PAIRS]


def test_spreadsheet_is_read_and_multiple_sheets_require_sheet_setting(tmp_path):
    workbook = openpyxl.Workbook()
    path = tmp_path / "a.xlsx"
    for row in [("My pairs",), (), ("English", "German"), *PAIRS, (12, "zwölf")]:
        workbook.active.append([None, *row])
    workbook.save(path)
    assert list_pairs(read_corpus(path)) == [*PAIRS, ("12", "zwölf")]
    workbook.create_sheet("More").append(["a", "b"])
    workbook.save(path)
    with pytest.raises(InputError, match=r"sheets Sheet, More\. Choose one with --set sheet="):
        read_corpus(path)
    assert list_pairs(read_corpus(path, sheet="more")) == [("a", "b")]


def test_inspect_does_not_import_tensorflow(tmp_path):
    (tmp_path / "a.csv").write_text("x,y,z\n" + "".join(f"s{index},t{index},\n" for index in range(20)) + "s,,\n")
    code = "import sys, training.cli\ntry: training.cli.main()\nfinally: assert 'tensorflow' not in sys.modules"
    arguments = ["inspect", "transformer", "--data", tmp_path, "--json", "--set=source=x", "--set=target=y"]
    summary = json.loads(
        subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, check=True).stdout
    )
    assert summary["examples"] == {"train": 16, "validation": 2, "test": 2}
    assert summary["first"]["source"][1:] == summary["first"]["target"][1:]
    assert summary["left_out"] == [{"where": f"{tmp_path}/a.csv, line 22", "reason": "the source or target is blank"}]


def test_aligned_file_names_set_splits(tmp_path):
    names = ("train", "val", "test_2016_flickr")
    corpus = write_and_read_corpus(
        tmp_path, {f"{name}.{language}": name for name in names for language in ("en", "de")}
    )
    assert [list_pairs(corpus, split) for split in SPLITS] == [[(name, name)] for name in names]


def test_rows_with_same_source_share_one_split(tmp_path):
    corpus = write_and_read_corpus(tmp_path, {"a.tsv": "".join(f"s{row % 20}\tt{row}\n" for row in range(100))})
    assert [len({source for source, _ in list_pairs(corpus, split)}) for split in SPLITS] == [16, 2, 2]


@given(st.lists(st.text("aé你\u2028\x85\f ", max_size=9), min_size=1), st.integers(1, 20))
def test_read_lines_is_independent_of_chunk_size(tmp_path_factory, lines, chunk_bytes):
    path = tmp_path_factory.mktemp("text") / "lines"
    path.write_bytes("".join(f"{line}\n" for line in lines).encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text_files, "CHUNK_BYTES", chunk_bytes)
        assert list(text_files.read_lines(path, None)) == lines


@pytest.mark.parametrize(
    ("reference", "tokenizer"), [("汤姆追那只猫。", "zh"), ("a dog runs fast .", "none"), ("A dog runs fast.", "13a")]
)
def test_bleu_selects_tokenizer_and_uses_all_references(reference, tokenizer):
    scores = compute_translation_scores(
        [reference] * 2, [[reference], [reference[::-1][1:] + reference[-2:], reference]]
    )
    assert scores["bleu"] == pytest.approx(100) and f"tok:{tokenizer}|" in scores["bleu_signature"]


def test_spell_date_returns_words():
    assert spell_date(datetime.date(1984, 3, 21)) == "the twenty first of March, nineteen eighty four"
    assert spell_date(datetime.date(2005, 12, 30)) == "the thirtieth of December, twenty oh five"


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.tsv", 'a\tb\n"c\nd"\t"e\tf"\ng\t"h\n\ni"\n', [("a", "b"), ("c\nd", "e\tf"), ("g", "h\n\ni")]),
        ("a.tsv", '"Hi\tHallo\nBye"\tTschüss\n', [('"Hi', "Hallo"), ('Bye"', "Tschüss")]),
        ("a.json", '[\n {"en": "a", "de": "b"},\n {"en": "c",\n  "de": "d"}\n]\n', [("a", "b"), ("c", "d")]),
    ],
    ids=["quoted line breaks", "literal quotes", "JSON array"],
)
def test_multiline_rows_are_parsed(name, text, expected, tmp_path):
    (tmp_path / name).write_text(text, encoding="utf-8")
    assert list_pairs(read_corpus(tmp_path / name)) == [tuple(map(text_files.clean_text, pair)) for pair in expected]


TEXTS = st.text('aé ,;"\t\n[]{}', min_size=1, max_size=8).filter(str.strip)


@given(st.lists(st.tuples(TEXTS, TEXTS), min_size=1, max_size=4), st.sampled_from([None, 1]), st.sampled_from(",;\t"))
def test_jsonl_json_and_csv_yield_same_pairs(tmp_path_factory, pairs, indent, separator):
    directory = tmp_path_factory.mktemp("pairs")
    records = [{"en": source, "de": target} for source, target in pairs]
    (directory / "a.jsonl").write_text("\n".join(map(json.dumps, records)))
    (directory / "a.json").write_text(json.dumps(records, indent=indent))
    with (directory / "a.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=separator, quoting=csv.QUOTE_ALL).writerows([("en", "de"), *pairs])
    for path in directory.iterdir():
        assert list_pairs(read_corpus(path)) == [tuple(map(text_files.clean_text, pair)) for pair in pairs]


def test_overlong_line_is_rejected_except_in_json(tmp_path, monkeypatch):
    monkeypatch.setattr(text_files, "MAX_LINE_LENGTH", 100_000)
    for name in ("a.txt", "a.json"):
        (tmp_path / name).write_text("short\n" + "a" * 100_001 + "\nshort\n")
    assert len(list(text_files.read_lines(tmp_path / "a.json", None))) == 3
    with pytest.raises(InputError, match="line 2: longer than 100,000 characters"):
        list(text_files.read_lines(tmp_path / "a.txt", None))


@pytest.mark.parametrize(
    "rows",
    [["Hund\tdog", "Katze\tcat", "eine Maus\ta mouse", "Es regnet.\tIt rains."], ["Hi.\t嗨", *["Go away.\t走开"] * 3]],
    ids=["a word list", "a short sentence"],
)
def test_first_data_row_is_not_detected_as_header(rows, tmp_path):
    assert list_pairs(write_and_read_corpus(tmp_path, {"a.tsv": "\n".join(rows)})) == [
        tuple(row.split("\t")) for row in rows
    ]
