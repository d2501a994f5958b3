"""Held-out examples are excluded from training, for every layout of the data."""

from itertools import permutations
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from training.core.registry import read_dataset
from training.data.splits import assign_source_splits
from training.recipes import load_data_recipe
from zoo.preprocessing.audio_files import encode_wav

TEXT_TASKS = {  # recipe -> the format of one example, and a function that returns the inputs of a split
    "transformer": ("w{0} x\ty{0} z\n", lambda dataset, split: set(dataset.get_references(split))),
    "self-attentive": ("w{0} is a text\t{1}\n", lambda dataset, split: {row.text for row in dataset.get_split(split)}),
    "deep-att": ("w{0}\tB-X\nis\tO\n\n", lambda dataset, split: {row.words for row in dataset.get_split(split)}),
}


def read_sources(recipe, *paths):
    return read_dataset(load_data_recipe(recipe, {}), list(paths))


def write_examples(recipe, path, example_ids):
    example_format, _ = TEXT_TASKS[recipe]
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(example_format.format(example_id, "ab"[example_id % 2]) for example_id in example_ids))
    return path


def get_split_sizes(dataset):
    return list(dataset.make_summary()["examples"].values())


@pytest.mark.parametrize("recipe", TEXT_TASKS)
def test_individual_files_are_split_like_their_directory(recipe, tmp_path):
    train_file = write_examples(recipe, tmp_path / "train.tsv", range(100))
    dev_file = write_examples(recipe, tmp_path / "dev.tsv", range(100, 120))
    test_file = write_examples(recipe, tmp_path / "test.tsv", range(120, 150))
    assert get_split_sizes(read_sources(recipe, tmp_path)) == [100, 20, 30]
    assert get_split_sizes(read_sources(recipe, train_file, dev_file, test_file)) == [100, 20, 30]
    assert get_split_sizes(read_sources(recipe, train_file, test_file)) == [90, 10, 30]
    assert get_split_sizes(read_sources(recipe, test_file)) == [24, 3, 3]


@pytest.mark.parametrize("recipe", TEXT_TASKS)
def test_duplicate_of_held_out_input_is_excluded_from_training(recipe, tmp_path):
    directory = tmp_path / "corpus"
    for split, example_ids in {"train": range(100), "dev": range(100, 120), "test": range(80, 100)}.items():
        write_examples(recipe, directory / f"{split}.tsv", example_ids)
    dataset = read_sources(recipe, directory)
    assert get_split_sizes(dataset) == [80, 20, 20]
    assert len(dataset.report.skipped) == 20

    dataset = read_sources(recipe, directory, write_examples(recipe, tmp_path / "more.tsv", range(80, 120)))
    _, get_inputs = TEXT_TASKS[recipe]
    assert not get_inputs(dataset, "train") & (get_inputs(dataset, "test") | get_inputs(dataset, "validation"))


def test_mostly_overlapping_splits_are_kept_and_reported(tmp_path):
    for split in ("train", "dev"):
        write_examples("transformer", tmp_path / f"{split}.tsv", range(20))
    dataset = read_sources("transformer", tmp_path)
    assert get_split_sizes(dataset) == [20, 20, 0]
    assert "share most" in dataset.report.files_read[str(tmp_path)]


def test_fingerprint_depends_on_source_partition_but_not_order(tmp_path):
    combined = write_examples("transformer", tmp_path / "0-40.tsv", range(40))
    first_half = write_examples("transformer", tmp_path / "0-20.tsv", range(20))
    second_half = write_examples("transformer", tmp_path / "20-40.tsv", range(20, 40))
    fingerprint = read_sources("transformer", first_half, second_half).fingerprint
    assert fingerprint != read_sources("transformer", combined).fingerprint
    assert fingerprint == read_sources("transformer", second_half, first_half).fingerprint


@pytest.mark.parametrize(
    ("directories", "expected"),
    [
        (["train"] * 20 + ["test"] * 10, [18, 2, 10]),
        (["val2017"] * 30, [24, 3, 3]),
        (["train", "bus"] * 15, [24, 3, 3]),
    ],
)
def test_image_directories_define_splits_only_if_splits_differ(directories, expected, tmp_path, monkeypatch):
    for index, directory in enumerate(directories):
        (tmp_path / directory).mkdir(exist_ok=True)
        Image.new("L", (2, 2), index).save(tmp_path / directory / f"{index}.png")
    (tmp_path / "captions.csv").write_text("image,caption\n" + "".join(f"{index}.png,a dog\n" for index in range(30)))
    assert get_split_sizes(read_sources("show-attend-tell", tmp_path)) == expected
    rows = (f"{tmp_path / directory / str(index)}.png,a dog\n" for index, directory in enumerate(directories))
    (tmp_path / "captions.csv").write_text("image,caption\n" + "".join(rows))
    monkeypatch.chdir(tmp_path.parent)
    assert get_split_sizes(read_sources("show-attend-tell", tmp_path.name)) == expected


def test_recording_held_out_by_any_source_is_excluded_from_training(tmp_path):
    for index in range(30):
        (tmp_path / f"{index}.wav").write_bytes(encode_wav(np.zeros(index)))
    for name, split, row_count in (("a", "train", 30), ("b", "test", 10)):
        rows = "".join(f"{index}.wav,hello,{split}\n" for index in range(row_count))
        (tmp_path / f"{name}.csv").write_text(f"file,text,split\n{rows}")
    for tables in permutations([tmp_path / "a.csv", tmp_path / "b.csv"]):
        assert get_split_sizes(read_sources("chorowski", *tables)) == [18, 2, 10]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["f/train/a.tsv", "f/test/a.tsv"], ["train", "test"]),
        (["f/general.tsv", "f/clinical_trial.tsv", "f/Dev.tsv"], [None, None, "validation"]),
        (["f/data.tsv", "f/data_test.tsv"], [None, "test"]),
        (["home/dev/a.tsv", "mnt/data/train.tsv"], [None, "train"]),
        (["f/test.tsv"], [None]),
    ],
)
def test_assign_source_splits_detects_split_names(names, expected):
    assert assign_source_splits(list(map(Path, names))) == expected


@pytest.mark.parametrize(("recipe", "suffix"), [("show-attend-tell", "png"), ("chorowski", "wav")])
def test_file_in_train_and_test_sources_is_held_out_in_either_order(recipe, suffix, tmp_path):
    for index in range(30):
        Image.new("L", (2, 2), index).save(tmp_path / f"{index}.png")
        (tmp_path / f"{index}.wav").write_bytes(encode_wav(np.zeros(index)))
    row_counts = {tmp_path / "train.csv": 30, tmp_path / "test.csv": 10}
    for table, row_count in row_counts.items():
        table.write_text("file,text\n" + "".join(f"{index}.{suffix},a dog\n" for index in range(row_count)))
    for tables in permutations(row_counts):
        dataset = read_sources(recipe, *tables)
        assert [len(dataset.get_split(split)) for split in ("train", "validation", "test")] == [18, 2, 10]


def test_includes_held_out_copies_skips_test_duplicates(tmp_path):
    for split, indices in {"train": range(10), "dev": range(10, 12), "test": (0, 20)}.items():
        (tmp_path / f"{split}.tsv").write_text("".join(f"source {index}\ttarget {index}\n" for index in indices))
    dataset = read_dataset(load_data_recipe("transformer", {}), tmp_path, includes_held_out_copies=True)
    assert dataset.count_examples("train") == 10
    assert list(dataset.get_references("test")) == ["source 20"]
