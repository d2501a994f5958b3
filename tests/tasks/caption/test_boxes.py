import csv
import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from training.core.registry import read_dataset
from training.data.subwords import train_vocabulary
from training.recipes import load_data_recipe
from training.tasks.caption.boxes import Phrase
from training.tasks.caption.guides import BoxGuides
from zoo.tokenizers.sentencepiece_tokenizer import SentencePieceTokenizer

RECIPE = load_data_recipe("transformer-caption", {})
CAPTION = "A dog chases a dog and a cat."
LEFT = (0, 0, 0.5, 1)
RIGHT = (0.5, 0, 1, 0.5)


def list_phrases(image):
    return [(CAPTION[start:stop], start, boxes) for start, stop, boxes in image.phrases[CAPTION]]


@pytest.fixture
def directory(tmp_path):
    directory = tmp_path / "images"
    directory.mkdir()
    exif = Image.Exif()
    exif[0x0112] = 6  # The stored image is rotated; its upright width is 40.
    Image.new("L", (20, 40)).save(directory / "17_abc.jpg", exif=exif)
    return directory


def write_entities(directory):
    box = (
        "<object><name>{}</name><bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox></object>"
    )
    objects = box.format(1, 0, 0, 200, 100) + box.format(2, 200, 0, 400, 50) + "<object><name>3</name></object>"
    files = {
        "Sentences/17.txt": "[/EN#3/x Rain] .\n[/EN#1/x A dog] chased [/EN#2/x a dog] and [/EN#3/x a cat] .",
        "Annotations/17.xml": f"<annotation><size><width>400</width><height>100</height></size>{objects}</annotation>",
    }
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True)
        (directory / name).write_text(text)
    return directory


@pytest.mark.parametrize("layout", ["image directory", "separate directory", "zip", "gztar"])
def test_entities_match_caption_with_different_wording(layout, directory, tmp_path):
    (directory / "captions.csv").write_text(f"image,caption\n17_abc.jpg,{CAPTION}\n17_abc.jpg,Something else\n")
    entities = write_entities(directory if layout == "image directory" else tmp_path / "entities")
    if layout in ("zip", "gztar"):
        entities = shutil.make_archive(tmp_path / "annotations", layout, entities)
    [image] = read_dataset(RECIPE, [directory, entities]).images
    assert list_phrases(image) == [("dog", 2, (LEFT,)), ("dog", 15, (RIGHT,))] and list(image.phrases) == [CAPTION]


def test_entities_supply_captions_without_caption_file(directory):
    (directory / "17_abc.jpg").rename(directory / "17.jpg")
    [image] = read_dataset(RECIPE, write_entities(directory)).images
    assert image.captions == ["A dog chased a dog and a cat.", "Rain."] and len(image.phrases[image.captions[0]]) == 2


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
@pytest.mark.parametrize("scale", [(1, 1, 1, 1), (40, 20, 40, 20)], ids=["fractions", "pixels"])
def test_boxes_column_sets_phrase_boxes(name, scale, directory):
    left, right = (np.multiply(box, scale).tolist() for box in (LEFT, RIGHT))
    row = {"image": "17_abc.jpg", "caption": CAPTION, "boxes": {"a DOG": left, "cat": [left, right]}}
    with (directory / name).open("w", newline="") as file:
        if name == "a.csv":
            csv.writer(file).writerows([row, [*list(row.values())[:2], json.dumps(row["boxes"])]])
        else:
            json.dump(row, file)
    dataset = read_dataset(RECIPE, directory)
    assert list_phrases(dataset.images[0]) == [("dog", 2, (LEFT,)), ("cat", 25, (LEFT, RIGHT))]
    assert dataset.make_summary()["boxes"]["train"] == 2


@pytest.mark.parametrize(
    ("boxes", "expected_reason"),
    [
        ([[1, 2, 3, 4]], "expected the format"),
        ({"cat": [30, 5, 8, 9]}, "left, top, right"),
        ({"do": LEFT}, "no box phrase"),
    ],
)
def test_invalid_boxes_are_reported_and_caption_is_kept(boxes, expected_reason, directory):
    dataset = read_dataset(RECIPE, [(directory / "17_abc.jpg", CAPTION, boxes)])
    [reason] = dataset.report.skipped.values()
    assert expected_reason in reason and dataset.count_examples(None) == 1


EDGE_PAIRS = st.lists(st.integers(0, 12), min_size=2, max_size=2, unique=True).map(sorted)


@given(st.lists(st.tuples(EDGE_PAIRS, EDGE_PAIRS), min_size=1, max_size=3))
def test_phrase_coverage_matches_pixel_fraction(boxes):
    pixels = np.zeros((12, 12))
    for (left, right), (top, bottom) in boxes:
        pixels[top:bottom, left:right] = 1
    phrase = Phrase(0, 1, tuple((x[0] / 12, y[0] / 12, x[1] / 12, y[1] / 12) for x, y in boxes))
    np.testing.assert_allclose(phrase.compute_coverage(3), pixels.reshape(3, 4, 3, 4).mean((1, 3)).ravel(), atol=1e-9)


def test_box_guides_cover_head_subwords_and_score_first_subword(tmp_path):
    train_vocabulary(lambda: ["a red dog"], 8, tmp_path / "vocabulary")
    tokenizer = SentencePieceTokenizer((tmp_path / "vocabulary").read_bytes())
    corner = (0, 0, 0.25, 0.25)
    phrases = [Phrase(2, 5, (corner,)), Phrase(6, 9, (LEFT,))]
    image = SimpleNamespace(captions=["a red dog"], phrases={"a red dog": phrases})
    guides = BoxGuides([image], tokenizer, grid_size=2)
    subwords = np.array(tokenizer.processor.encode("a red dog", out_type=str))
    guide, padding_guide = guides.pad_rows(np.array([0, -1]), len(subwords))
    assert "".join(subwords[guide[:, 2] == 1]).strip("▁") == "dog" and not padding_guide.any()
    assert "".join(subwords[guide[:, 0] == 0.25]).strip("▁") == "red"
    top_left = np.eye(4)[[0] * len(subwords)]
    assert guides.compute_pointing_scores([(0, top_left)]) == {"pointing": 62.5, "pointing_small": 25}


def test_multiple_sources_are_split_independently(tmp_path):
    recipe = load_data_recipe("transformer", {})
    (tmp_path / "a.tsv").write_text("".join(f"a {index}\tx\n" for index in range(20)))
    (tmp_path / "b.csv").write_text("en,de,split\nb,x,train\nc,x,dev\n")
    single = read_dataset(recipe, tmp_path / "a.tsv")
    combined = read_dataset(recipe, sorted(tmp_path.iterdir()))
    assert combined.get_references("validation") == single.get_references("validation") | {"c": ["x"]}
    assert combined.get_references("test") == single.get_references("test")
    assert combined.source_fingerprints[0] == single.fingerprint
