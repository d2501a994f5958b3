import io
import tarfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from training.data.dataset import DataSource
from training.data.report import Report
from training.recipes import load_data_recipe
from training.tasks.tagging import files
from training.tasks.tagging.dataset import TaggingDataset
from training.tasks.tagging.propbank import join_propbank
from zoo import InputError

WORDS = ("The", "dog", "tried", "to", "run", ".")
PROPOSITIONS = [
    (WORDS, 2, ("B-ARG0", "I-ARG0", "B-V", "B-ARG1", "I-ARG1", "O")),
    (WORDS, 4, ("B-ARG0", "I-ARG0", "O", "O", "B-V", "O")),
]
LINES = "".join(f"{predicate} {' '.join(words)} ||| {' '.join(tags)}\n" for words, predicate, tags in PROPOSITIONS)
ROLES = ["(ARG0* (ARG0*", "*) *)", "(V*) *", "(ARG1* *", "*) (V*)", "* *"]


def format_conll(words=WORDS, before="", after=""):
    return "".join(
        f"doc 0 {index} {word} X * {'x x.01' if '(V' in roles else '- -'} {before} {roles} {after}\n"
        for index, (word, roles) in enumerate(zip(words, ROLES, strict=True))
    )


def read_words_and_tags(path, **settings):
    return files.read_tagged_sentences(path, load_data_recipe("deep-att", settings), Report())


def read_text(tmp_path, text):
    path = tmp_path / "data.txt"
    path.write_bytes(text.encode())
    return [row[:3] for row in read_words_and_tags(path)]


@pytest.mark.parametrize(
    "text",
    [
        LINES,
        "\ufeff\n" + LINES.replace("\n", " \r\n\r\n").replace(" |||", "\t|||").replace("B-ARG", "b-arg"),
        format_conll(),
        f"#begin document (doc); part 000\n{format_conll(before='- Speaker#1 *', after='-')}\n#end document\n",
    ],
    ids=["lines", "irregular whitespace and case", "PropBank columns", "OntoNotes columns"],
)
def test_proposition_formats_yield_same_propositions(text, tmp_path):
    assert read_text(tmp_path, text) == PROPOSITIONS


@pytest.mark.parametrize(
    "text",
    [
        "New B-LOC\nYork I-LOC\n# O\n\nOslo B-LOC\n",
        "word\ttag\r\nNew\tB-LOC\r\nYork\tE-LOC\r\n#\tO\r\n\t\r\n\r\nOslo\tS-LOC",
        "-DOCSTART- -X- -X- O\n\nNew NNP I-NP I-LOC\nYork NNP I-NP I-LOC\n# SYM O O\n\nOslo NNP I-NP I-LOC\n",
        "# id = 1\n1 New B-LOC\n2 York I-LOC\n3 # O\n\n1 Oslo B-LOC\n",
        "Cities\nTag;Note;Word\nB-LOC;big;New\nI-LOC;;York\nO;;#\n;;\nB-LOC;;Oslo\n",
        "New York\tB-LOC\n#\tO\n\n# a comment\nOslo\tB-LOC\n",
        "#\tsource\n0\tNew\tB-LOC\tO\n1\tYork\tI-LOC\tB-X\n2\t#\tO\tO\n\n#\ta\tb\n0\tOslo\tB-LOC\tO\n",
        "s1\tNew\tB-LOC\t-\ns1\tYork\tI-LOC\t-\ns1\t#\tO\t-\n\ns2\tOslo\tB-LOC\t-\n",
        "Sentence #,Word,POS,Tag\nS 1,New,N,B-LOC\n,York,N,I-LOC\n,#,X,O\nS 2,Oslo,N,B-LOC\n",
        "sentence_id,word,tag\n1,New,B-LOC\n\n1,York,I-LOC\n,,\n1,#,O\n2,Oslo,B-LOC\n",
        "sentence_id,word,tag\n0,New,B-LOC\n0,York,I-LOC\n0,#,O\n\n0,Oslo,B-LOC\n",
        "sentence_id,word,tag\n\n1,New,B-LOC\n\n1,York,I-LOC\n\n1,#,O\n\n2,Oslo,B-LOC\n",
        "New NE O B-NC B-LOC\nYork NE O I-NC I-LOC\n# X O O O\n\nOslo NE O B-NC B-LOC\n",
        "New York B-LOC\n# O\n\nOslo B-LOC\n",
        "B-LOC\tNew\nI-LOC\tYork\nO\t#\n\nB-LOC\tOslo\n",
        "New B_LOC\nYork E_LOC\n# O\n\nOslo S_LOC\n",
        "New\tB-LOC\n\x96\tO\nYork\tI-LOC\n#\tO\n\nOslo\tB-LOC\n",
    ],
    ids=[
        "BIO",
        "BIOES with a header",
        "CoNLL-2003",
        "numbered",
        "spreadsheet",
        "two words in a cell",
        "nested",
        "ids and notes",
        "sentence numbers",
        "empty rows inside a numbered sentence",
        "repeated sentence ids",
        "double spacing",
        "constant column and German chunks",
        "two words in a line",
        "tags first",
        "underscores",
        "control character word",
    ],
)
def test_word_per_line_formats_yield_same_sentences(text, tmp_path):
    assert read_text(tmp_path, text) == [
        (("New", "York", "#"), None, ("B-LOC", "I-LOC", "O")),
        (("Oslo",), None, ("B-LOC",)),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LINES + "0 a b ||| B-V", "line 3: 2 words but 1 tags"),
        (LINES + "2 a b ||| O B-V", "line 3: the predicate's index, 2, is out of range"),
        (LINES + "1 a b ||| B-V O", "line 3: word 1 is 'b', which is not tagged V"),
        (LINES + "0 a b ||| B-V I-ARG1", "line 3: I-ARG1 does not follow"),
        (LINES + "0 a b ||| B-V ARG1", "line 3: 'ARG1' is not a tag"),
        (LINES + "a b", "line 3: expected the predicate's index"),
        (format_conll().replace("*) (V*)", "* (V*)"), r"line 6: unclosed bracket \(ARG1"),
        (format_conll().replace("(ARG1* *", "* *"), "line 5: .*not open"),
        (format_conll().replace("(ARG1* *", "(ARG1*"), "line 4: 9 columns"),
        ("in IN O\nNew York NNP B-LOC\n. . O\n", "line 2: 4 columns, where most lines have 3"),
        ("New B-LOC\nYork\n", "line 2: expected a word and its tag"),
    ],
)
def test_malformed_line_raises_error_with_location_and_cause(text, message, tmp_path):
    with pytest.raises(InputError, match=f"data.txt, {message}"):
        read_text(tmp_path, text)


def test_sentence_id_column_is_not_used_as_words(tmp_path):
    with pytest.raises(InputError, match="--set word=NAME"):
        read_text(tmp_path, "sentence_id,tag\n1,B-LOC\n1,O\n")


@given(st.lists(st.tuples(st.sampled_from(["O", "ARG0", "ARGM-TMP"]), st.integers(1, 3)), max_size=5), st.data())
def test_bio_bracket_and_bioes_formats_yield_same_spans(tmp_path_factory, spans, data):
    spans.insert(data.draw(st.integers(0, len(spans))), ("V", 1))
    positions = [(label, index == 0, index == length - 1) for label, length in spans for index in range(length)]
    tags = tuple(label if label == "O" else f"{'IB'[is_first]}-{label}" for label, is_first, _ in positions)
    words = tuple(data.draw(st.text("aé,;|*(#", min_size=1, max_size=2)) for _ in tags)
    words = (f"{words[0]}a", *words[1:])  # `; O` alone could be parsed as a table row.
    verb_index = tags.index("B-V")
    brackets = ""
    bioes = ""
    for word, (label, is_first, is_last) in zip(words, positions, strict=True):
        opening = f"({label}" if is_first else ""
        closing = ")" if is_last else ""
        role = "*" if label == "O" else f"{opening}*{closing}"
        brackets += f"doc 0 0 {word} X * - - {role}\n"
        bioes += f"{word} {label if label == 'O' else 'IBES'[is_first + 2 * is_last] + '-' + label}\n"
    directory = tmp_path_factory.mktemp("spans")
    assert (
        read_text(directory, f"{verb_index} {' '.join(words)} ||| {' '.join(tags)}")
        == read_text(directory, brackets)
        == [(words, verb_index, tags)]
    )
    assert read_text(directory, bioes) == [(words, None, tags)]


def test_split_in_two_formats_is_read_once(tmp_path):
    for name, text in {"train.bio.txt": LINES, "dev.bio.txt": LINES, "dev.gold_conll": format_conll()}.items():
        (tmp_path / name).write_text(text)
    assert [row.split for row in read_words_and_tags(tmp_path)] == ["validation"] * 2 + ["train"] * 2
    (tmp_path / "test.conll").write_text(format_conll())
    assert [row.split for row in read_words_and_tags(tmp_path)] == ["validation"] * 2 + ["test"] * 2 + ["train"] * 2


def test_split_file_with_any_suffix_is_read_and_unsplit_file_is_reported(tmp_path):
    for name in ("wnut17train.conll", "emerging.dev.conll", "emerging.test.annotated", "more.conll"):
        (tmp_path / name).write_text(f"{name}\tB-FILE\n")
    summary = TaggingDataset(load_data_recipe("deep-att", {}), [DataSource(tmp_path)]).make_summary()
    assert list(summary["examples"].values()) == [1, 1, 1] and summary["spans"] == {"FILE": 3}
    assert [entry["where"] for entry in summary["left_out"]] == [str(tmp_path / "more.conll")]


@pytest.mark.parametrize("separator", "\t, ")
def test_quote_character_is_read_as_word(separator, tmp_path):
    text = '# id 1\n"|O\nEli|B-PER\n\n# id 2\nOslo|B-LOC\n"|O\n'.replace("|", separator)
    assert read_text(tmp_path, text) == [(('"', "Eli"), None, ("O", "B-PER")), (("Oslo", '"'), None, ("B-LOC", "O"))]


@pytest.mark.parametrize(
    ("name", "text", "tags"),
    [
        ("a.txt", "王 B-PER\n小 M-PER\n明 E-PER\n", ("B-PER", "I-PER", "I-PER")),
        ("a.txt", "Eli\tPROPN\nLee\tPROPN\n#\tSYM\n", ("B-PROPN", "B-PROPN", "B-SYM")),
        ("a.jsonl", '{"id": 1, "tokens": ["a", "b", "c"], "ner_tags": ["B-X", "I-X", "O"]}', ("B-X", "I-X", "O")),
    ],
)
def test_other_tag_schemes_convert_to_bio(name, text, tags, tmp_path):
    (tmp_path / name).write_text(text, encoding="utf-8")
    assert [row.tags for row in read_words_and_tags(tmp_path)] == [tags]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.jsonl", '{"tokens": ["a"], "ner_tags": [3]}', "tags are numbers"),
        ("a.jsonl", '{"tokens": ["a", "b"], "ner_tags": ["O"]}', "tags of the same length"),
        ("a.txt", "New LOC-B\nYork LOC-I\n", "Use O, B-LABEL"),
        ("a.csv", "text,label\nA fine film,good\nA dull one,bad\n", "one word and its tag"),
        ("a.txt", "Tom NNP B-NP PER\n", "--set word=NAME --set tag=NAME"),
        ("a.txt", "NOUN\tdogs\nNOUN\tcats\n", "more tags than words"),
        ("a.txt", "1\tdogs\tdog\tNOUN\n", "--set word=NAME --set tag=NAME"),
    ],
)
def test_invalid_tag_column_is_rejected(name, text, message, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        list(read_words_and_tags(tmp_path))


def test_join_propbank_merges_roles_and_words(tmp_path):
    conllu = "".join(f"{index}\t{word}\t_\n" for index, word in enumerate(WORDS, start=1))
    skeleton = format_conll(["[WORD]"] * 6)
    archives = {
        "roles": {
            **{f"p/docs/evaluation/ewt.{split}.txt": "" for split in ("dev", "test")},
            "p/docs/evaluation/ewt.train.txt": "web/00/a.xml.conllu\nweb/00/no-skeleton.xml.conllu\n",
            "p/data/google/ewt/web/00/a.xml.gold_skel": f"{skeleton}\n{skeleton}",
        },
        "words": {"u/not-to-release/sources/web/a.xml.conllu": f"# text\n{conllu}6.1\telided\t_\n\n1\tShorter\t_\n"},
    }
    for name, members in archives.items():
        with tarfile.open(tmp_path / name, "w:gz") as tar:
            for path, text in members.items():
                member = tarfile.TarInfo(path)
                member.size = len(text)
                tar.addfile(member, io.BytesIO(text.encode()))
    join_propbank(tmp_path / "roles", tmp_path / "words", tmp_path)
    assert (tmp_path / "train.bio.txt").read_text() == LINES
