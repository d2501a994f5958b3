"""Lists and objects in CSV cells, for each task that reads them."""

import csv

import pytest
from PIL import Image

from training.core.registry import read_dataset
from training.data.dataset import TaskFit
from training.data.structured_cells import decode_cell
from training.recipes import load_data_recipe
from training.tasks.qa.offsets import find_answer_span
from zoo import InputError

CONTEXT = "Ann lives in Paris."


@pytest.fixture
def read_rows(tmp_path):
    def write_and_read(recipe, header, rows):
        with (tmp_path / "data.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([header.split(), *rows])
        return read_dataset(load_data_recipe(recipe, {}), tmp_path)

    return write_and_read


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ('["a", "b"]', ["a", "b"]),
        ("""['a b' "it's" 'array(c)']""", ["a b", "it's", "array(c)"]),
        ("{'text': array(['a', 'b'], dtype=object), 'n': array([1, 2])}", {"text": ["a", "b"], "n": [1, 2]}),
        ("[citation needed]", "[citation needed]"),
        ("{1}", "{1}"),
    ],
)
def test_cell_is_decoded_only_if_it_is_a_list_or_an_object(cell, expected):
    assert decode_cell(cell) == expected


def test_qa_table_has_list_cells_and_impossible_questions(read_rows):
    rows = [
        ("Where?", CONTEXT, '["Paris", "in Paris"]', "[13, 10]", False),
        ("Who?", CONTEXT, "{'text': ['Ann'], 'answer_start': [0]}", "", False),
        ("Why?", CONTEXT, "lives", 4, True),
    ]
    dataset = read_rows("bert-qa", "question context answers answer_start is_impossible", rows)
    answers = {row.question: row.answers for row in dataset.rows}
    assert answers == {"Where?": ["Paris", "in Paris"], "Who?": ["Ann"], "Why?": []}
    assert dataset.task_fit > TaskFit.LIKELY  # which a column of categories has, for a classifier


def test_answer_inside_a_word_needs_its_start():
    assert [find_answer_span("In November 2019", answer, None) for answer in ("no", "1")] == [None, None]
    assert find_answer_span("In November 2019", "Nov", 3) == (3, 6)
    assert find_answer_span("서울에서 산다", "서울", None) == (0, 2)


def test_summaries_cell_holds_references(read_rows):
    rows = [(f"Document {index} is about a long topic. " * 9, "['First.', 'Second.']") for index in range(5)]
    references = read_rows("bart", "document summaries", rows).get_references(None)
    assert [sorted(summaries) for summaries in references.values()] == [["First.", "Second."]] * 5


def test_most_frequent_visual_answer_is_the_target(read_rows, tmp_path):
    Image.new("RGB", (8, 8)).save(tmp_path / "a.png")
    dataset = read_rows("smolvlm", "image question answers", [("a.png", "Colour?", '["blue", "red", "red"]')])
    assert dataset.get_first_example()[1] == "red"
    (tmp_path / "coco.json").write_text('{"annotations": []}')
    with pytest.raises(InputError, match=r"coco\.json has the columns annotations"):
        read_rows("smolvlm", "image question answers", [("a.png", "Colour?", "red")])


def test_numpy_label_array_is_a_label_set(read_rows):
    rows = [(f"a text number {index}", cell) for index, cell in enumerate(["[ 8 20]", "[8]", "[20]"] * 9)]
    assert {row.labels for row in read_rows("sentence-encoder", "text labels", rows).rows} == {
        ("20", "8"),
        ("8",),
        ("20",),
    }


def test_indicator_column_that_is_blank_in_the_sample_is_read(read_rows):
    marks = [("x", "", ""), ("", "x", "")] * 300 + [("", "", "x")] * 9
    rows = [(f"a text number {index}", *cells) for index, cells in enumerate(marks)]
    assert read_rows("sentence-encoder", "text billing login refund", rows).make_summary()["labels"]["refund"] == 9
