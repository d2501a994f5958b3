import csv
import json
import shutil
import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from training.data.dataset import DataSource
from training.data.report import Report
from training.data.splits import compute_key, fill_splits
from training.recipes import load_data_recipe
from training.tasks.caption.dataset import CaptionDataset
from training.tasks.caption.files import read_caption_file
from zoo import InputError

RECIPE = load_data_recipe("show-attend-tell", {})
CAPTIONS = {"a.jpg": ['A "big" dog, running.'], "b.jpg": ["Ein großer Bär", "一只猫"], "c.jpg": ["x; y"]}
ROWS = [(image, caption) for image, captions in CAPTIONS.items() for caption in captions]


def format_table(separator=",", header=("image", "caption")):
    def quote_cell(cell):
        return '"{}"'.format(cell.replace('"', '""')) if separator != "\t" else cell

    rows = [header, *ROWS] if header else ROWS
    return "".join(separator.join(map(quote_cell, row)) + "\n" for row in rows)


COCO = {
    "images": [{"id": index, "file_name": name} for index, name in enumerate(CAPTIONS)],
    "annotations": [{"image_id": list(CAPTIONS).index(image), "caption": caption} for image, caption in ROWS],
}
KARPATHY = {
    "images": [
        {"filename": name, "sentences": [{"raw": caption} for caption in texts]} for name, texts in CAPTIONS.items()
    ]
}
FORMATS = {
    "plain.csv": format_table(),
    "boxes.jsonl": "".join(
        json.dumps({"file_name": image, "text": caption, "annotations": []}) + "\n" for image, caption in ROWS
    ),
    "semicolons.csv": format_table(";"),
    "tabs.tsv": format_table("\t"),
    "kaggle.txt": format_table(),
    "headerless.csv": format_table(header=None),
    "caption-first.tsv": "".join(f"{caption}\t{image}\n" for image, caption in ROWS),
    "uppercase.csv": format_table(header=("File Name", "CAPTION")).replace(".jpg", ".JPG"),
    "titled.csv": 'My "photos, 2024\n\n' + format_table().replace("\n", "\n,\n\n"),
    "windows.csv": "\ufeff" + format_table().replace("\n", "\r\n").rstrip(),
    "decomposed.csv": unicodedata.normalize("NFD", format_table()),
    "joined.csv": format_table().replace('"c.jpg"', 'image,caption\n"c.jpg"'),
    "unicode-breaks.tsv": format_table("\t").replace("Ein ", "Ein\u2028").replace("x; ", "x;\r"),
    "flickr.token.txt": "".join(
        f"{image}#0\t{caption.replace(',', ' ,').replace('g.', 'g .')}\n" for image, caption in ROWS
    ),
    "coco.json": json.dumps(COCO),
    "karpathy.json": json.dumps(KARPATHY),
}


def read_images(data):
    return CaptionDataset(RECIPE, [DataSource(data)]).images


def read_captions(data):
    return {example.image.name: example.captions for example in read_images(data)}


def list_skipped_rows(data):
    return [location.rpartition("/")[2] for location in CaptionDataset(RECIPE, [DataSource(data)]).report.skipped]


@pytest.fixture
def directory(tmp_path):
    (tmp_path / "Images").mkdir()
    for index, name in enumerate(CAPTIONS):
        Image.new("L", (8, 8), 50 * index).save(tmp_path / "Images" / name)
    return tmp_path


@pytest.mark.parametrize("name", FORMATS)
def test_caption_formats_yield_same_captions(name, directory):
    (directory / name).write_bytes(FORMATS[name].encode())
    for data in (directory, directory / name):
        assert read_captions(data) == CAPTIONS


RECORDS = [{"file_name": image, "text": captions} for image, captions in CAPTIONS.items()]


@pytest.mark.parametrize("name", ["array.json", "metadata.jsonl", "lists.csv", "numbered.csv"])
def test_multiple_captions_per_row_expand_to_one_row_each(name, tmp_path):
    with (tmp_path / name).open("w", newline="", encoding="utf-8") as file:
        if name == "lists.csv":
            csv.writer(file).writerows([("image", "captions"), *CAPTIONS.items()])
        elif name == "numbered.csv":
            csv.writer(file).writerows(
                [("image", "caption_1", "caption_2"), *((image, *texts) for image, texts in CAPTIONS.items())]
            )
        else:
            file.write(json.dumps(RECORDS) if name == "array.json" else "\n".join(map(json.dumps, RECORDS)))
    assert [row[:2] for row in read_caption_file(tmp_path / name, RECIPE, Report())] == ROWS


@given(st.lists(st.text('ab ,;|"é\n', min_size=1).filter(str.strip), min_size=1, max_size=4), st.sampled_from(",;"))
def test_caption_reader_round_trips_csv_module_output(tmp_path_factory, captions, separator):
    path = tmp_path_factory.mktemp("csv") / "captions.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=separator).writerows(
            [("caption", "image"), *((caption, "a.jpg") for caption in captions)]
        )
    letters = ["".join(row.caption.split()) for row in read_caption_file(path, RECIPE, Report())]
    assert letters == ["".join(caption.split()) for caption in captions]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("c.csv", "image,caption\na.jpg,ok\nb.jpg,Bär\n".encode("latin-1"), "c.csv, line 3: not UTF-8"),
        ("c.csv", "image,caption\n".encode("utf-16-le"), "line 1: not UTF-8"),
        ("c.csv", b"image,caption\na.jpg,a dog, running\n", "line 2: 3 cells.*quotes"),
        ("c.csv", b'image,caption\na.jpg,"a dog\nb.jpg,a cat\n', "line 2: .*Close each quote"),
        ("c.csv", b"foo,bar\n1,2\n", "--set image=NAME"),
        ("c.csv", b"image,split\na.jpg,train\n", "--set caption=NAME"),
        ("c.csv", b"a.jpg,train\nb.jpg,test\n", "--set caption=NAME"),
        ("c.csv", b"image,caption\n", "no captions"),
        ("c.csv", b"image,caption,split\na.jpg,dog,tarin\n", "line 2: 'tarin' is not a split"),
        ("c.csv", b"image,caption\nx.jpg,dog\ny.jpg,cat\na.jpg,cow\n", "line 2: no image 'x.jpg'"),
        ("c.json", b'{"images": [\n', "line 1: not valid JSON"),
        ("c.json", b'{"images": [], "annotations": [{"image_id": 1}]}', "'caption' is missing"),
    ],
)
def test_invalid_caption_file_raises_error_with_cause(name, content, message, directory):
    (directory / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_images(directory)


def test_table_in_two_formats_is_read_once(directory):
    (directory / "metadata.csv").write_text(format_table(), encoding="utf-8")
    (directory / "metadata.jsonl").write_text(FORMATS["boxes.jsonl"], encoding="utf-8")
    assert {example.image.name: sorted(example.captions) for example in read_images(directory)} == CAPTIONS


def test_missing_and_uncaptioned_images_are_reported(directory):
    (directory / "captions.csv").write_text(format_table().replace("c.jpg", "gone.jpg.1"), encoding="utf-8")
    assert len(read_images(directory)) == 2 and list_skipped_rows(directory) == ["captions.csv, line 5", "c.jpg"]


def test_pipe_separated_file_keeps_quotes_and_reports_malformed_row(directory):
    rows = [
        "image_name| comment_number| comment",
        'a.jpg| 0| " Stop " it says .',
        "b.jpg| 0  broken",
        'b.jpg| 1| "a|b"',
    ]
    (directory / "results.csv").write_text("\n".join([*rows, 'c.jpg| 0| " Go']))
    captions = read_captions(directory)
    assert captions == {"a.jpg": ['" Stop " it says.'], "b.jpg": ["a|b"], "c.jpg": ['" Go']}
    assert list_skipped_rows(directory) == ["results.csv, line 3"]


def test_sidecar_files_supply_captions(directory):
    for name, captions in CAPTIONS.items():
        (directory / "Images" / name).with_suffix(".txt").write_text("\n".join(captions), encoding="utf-8")
    assert read_captions(directory) == CAPTIONS
    assert not list_skipped_rows(directory)


def test_flagged_captions_and_uncaptioned_split_are_skipped(directory):
    (directory / "annotations").mkdir()
    flagged = [{"image_id": 0, "caption": "asdf", flag: True} for flag in ("is_rejected", "is_precanned")]
    (directory / "annotations/train.json").write_text(json.dumps(COCO | {"annotations": COCO["annotations"] + flagged}))
    (directory / "annotations/test.json").write_text(json.dumps({"images": COCO["images"]}))
    assert read_captions(directory) == CAPTIONS
    assert list_skipped_rows(directory) == ["test.json", "train.json, annotation 5", "train.json, annotation 6"]


def test_caption_setting_selects_column_by_name(directory):
    (directory / "c.csv").write_text("Nr,Bild,Text DE\n1,a.jpg,Ein Hund\n")
    [example] = CaptionDataset(
        load_data_recipe("show-attend-tell", {"caption": "text de"}), [DataSource(directory)]
    ).images
    assert (example.image.name, example.captions) == ("a.jpg", ["Ein Hund"])


def test_split_lists_match_per_split_files(directory):
    expected = {"a.jpg": "train", "b.jpg": "validation", "c.jpg": "test"}
    for image, split in zip(CAPTIONS, ("train", "dev", "test"), strict=True):
        (directory / f"{split}.csv").write_text(f"image,caption\n{image},words\n")
        (directory / f"Flickr_8k.{split}Images.txt").write_text(f"{image}\n")
    assert {example.image.name: example.split for example in read_images(directory)} == expected
    (directory / "Flickr8k.lemma.token.txt").write_text("a.jpg#0\tlemma\n")
    (directory / "Flickr8k.token.txt").write_text(FORMATS["flickr.token.txt"], encoding="utf-8")
    assert {example.image.name: example.split for example in read_images(directory)} == expected


def test_duplicate_of_test_image_is_excluded_from_training(directory):
    shutil.copy(directory / "Images/a.jpg", directory / "copy.jpg")
    (directory / "c.csv").write_text("image,caption,split\na.jpg,one,test\ncopy.jpg,two,train\n")
    assert [(example.split, example.captions) for example in read_images(directory)] == [("test", ["one", "two"])]


def test_missing_image_is_not_resolved_in_other_directory(directory):
    (directory / "cats").mkdir()
    (directory / "Images/b.jpg").rename(directory / "cats/license-plate.jpg")
    (directory / "c.csv").write_text("image,caption\ncats/a.jpg,cat\ncats/license-plate.jpg,one\nold/c.jpg,two\n")
    assert sorted(example.captions for example in read_images(directory)) == [["one"], ["two"]]
    assert list_skipped_rows(directory) == ["c.csv, line 2", "a.jpg"]


def test_split_list_accepts_paths_and_requires_matching_image(directory):
    (directory / "captions.csv").write_text(format_table(), encoding="utf-8")
    (directory / "test.txt").write_text("Images/a.jpg\n")
    assert [example.image.name for example in read_images(directory) if example.split == "test"] == ["a.jpg"]
    (directory / "test.txt").write_text("z.jpg\n")
    with pytest.raises(InputError, match="no captioned image"):
        read_images(directory)


def test_ambiguous_image_name_is_rejected(directory):
    (directory / "More").mkdir()
    shutil.copy(directory / "Images/b.jpg", directory / "More/a.jpg")
    (directory / "c.csv").write_text("image,caption\na.jpg,one\n")
    with pytest.raises(InputError, match="is ambiguous"):
        read_images(directory)


@given(st.permutations([str(index) for index in range(50)]))
def test_split_assignment_is_independent_of_row_order(keys):
    def assign_splits(keys):
        return dict(zip(keys, fill_splits(np.array(list(map(compute_key, keys)), np.uint64), [None] * 50), strict=True))

    assert assign_splits(keys) == assign_splits(sorted(keys))
    assert np.bincount(list(assign_splits(keys).values())).tolist() == [40, 5, 5]
