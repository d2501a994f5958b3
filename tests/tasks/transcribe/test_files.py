import json

import numpy as np
import pytest

from training.core.registry import read_dataset
from training.recipes import load_data_recipe
from training.tasks.transcribe.metrics import compute_error_rates
from zoo import InputError
from zoo.preprocessing.audio_files import encode_wav

TEXTS = {f"r{index}": f"Number {index}, please." for index in range(20)}


@pytest.fixture
def directory(tmp_path):
    for index, name in enumerate(TEXTS):
        (tmp_path / f"clips/s{index // 2}").mkdir(parents=True, exist_ok=True)
        (tmp_path / f"clips/s{index // 2}/{name}.wav").write_bytes(encode_wav(np.zeros(index)))
    return tmp_path


def read_data(data, **settings):
    return read_dataset(load_data_recipe("chorowski", settings), data)


def format_rows(template, header=""):
    return header + "".join(template.format(name, text, int(name[1:]) // 2) + "\n" for name, text in TEXTS.items())


LAYOUTS = {
    "transcripts.csv": format_rows('clips/s{2}/{0}.wav,"{1}"', "file,text\n"),
    "My list.CSV": format_rows("{1};{0}.WAV\n", "\ufeffRecordings\n\nTranscript;File Name\n"),
    "list.tsv": format_rows("{0}.wav\t{1}"),
    "metadata.csv": format_rows("{0}|{1}"),
    "speakers.txt": format_rows("{0}|{2}|{1}"),
    "validated.tsv": format_rows("c{2}\t{0}.wav\t{1}\t2", "client_id\tpath\tsentence\tup_votes\n"),
    "manifest.jsonl": "\n".join(json.dumps({"audio_filepath": f"{name}.wav", "text": TEXTS[name]}) for name in TEXTS),
    "all.transcription": format_rows("<s> {1} </s> ({0})"),
    "1-2.trans.txt": format_rows("{0} {1}"),
}


@pytest.mark.parametrize("name", [*LAYOUTS, "sidecars"])
def test_layouts_yield_same_recordings(directory, name):
    if name in LAYOUTS:
        (directory / name).write_text(LAYOUTS[name], encoding="utf-8")
    for path in directory.rglob("*.wav") if name == "sidecars" else ():
        path.with_suffix(".txt").write_text(TEXTS[path.stem].replace(", ", ",\r\n"))
    assert {row.audio.stem: row.text for row in read_data(directory).rows} == TEXTS


def test_splits_have_disjoint_speakers(directory):
    (directory / "t.csv").write_text(format_rows('{0}.wav,"{1}",{2}', "file,text,speaker\n"))
    dataset = read_data(directory)
    speakers = [{row.audio.parent for row in dataset.get_split(split)} for split in ("train", "validation", "test")]
    assert list(map(len, speakers)) == [8, 1, 1]


def test_skipped_rows_are_reported_and_duplicate_stays_held_out(directory):
    (directory / "copy.wav").write_bytes(encode_wav(np.zeros(0)))
    rows = format_rows('{0}.wav,"{1}",train', "file,text,split\n").replace('"Number 5, please."', "")
    (directory / "t.csv").write_text(rows + "gone.wav,Hello,train\ncopy.wav,Again,test\n")
    dataset = read_data(directory)
    reasons = " ".join(dataset.report.skipped.values())
    assert all(fragment in reasons for fragment in ("no recording 'gone.wav'", "no transcript", "is a duplicate of"))
    assert [row.text for row in dataset.get_split("test")] == ["Again"] and dataset.count_examples(None) == 19


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (format_rows("{0}.wav,a,b", "file,wort,satz\n"), "--set text=NAME"),
        (format_rows("{0}.wav,0.5,a", "file,offset,text\n"), "segments of recordings"),
        (format_rows("x{0}.wav,a", "file,text\n"), "20 of 20 transcripts refer to missing files"),
    ],
)
def test_invalid_table_raises_error_with_hint(directory, table, message):
    (directory / "t.csv").write_text(table)
    with pytest.raises(InputError, match=message):
        read_data(directory)


def test_error_rates_ignore_case_and_punctuation():
    assert compute_error_rates(["The cat, sat!", ""], ["THE BAT SAT", "no"]) == pytest.approx(
        {"wer": 50, "cer": 300 / 13}
    )


def test_directory_names_set_splits_and_table_without_transcripts_is_skipped(directory):
    (directory / "clips/s0").rename(directory / "test")
    (directory / "list.csv").write_text(format_rows('{0}.wav,0,"{1}"', "file,offset,text\n"))
    (directory / "metadata.csv").write_text(format_rows("{0}.wav,{2},1.5", "file,age,duration\n"))
    dataset = read_data(directory)
    assert {row.audio.stem for row in dataset.get_split("test")} == {"r0", "r1"} and dataset.count_examples(None) == 20
    assert "the text column was not detected" in dataset.report.skipped[str(directory / "metadata.csv")]


def test_ljspeech_reader_uses_normalized_text(directory):
    (directory / "metadata.csv").write_text(
        "".join(f"r{index}|No. {index} here|Number {'i' * index} here\n" for index in range(20))
    )
    assert {row.audio.stem: row.text for row in read_data(directory).rows}["r3"] == "Number iii here"


def test_kaldi_directory_is_read_and_commands_are_rejected(directory):
    (directory / "text").write_text(format_rows("utterance-{0} {1}"))
    (directory / "wav.scp").write_text(format_rows("utterance-{0}\t/elsewhere/s{2}/{0}.wav"))
    (directory / "utt2spk").write_text(format_rows("utterance-{0} speaker{2}"))
    dataset = read_data(directory)
    assert {row.audio.stem: row.text for row in dataset.rows} == TEXTS
    assert len({row.audio.parent for row in dataset.get_split("test")}) == 1
    (directory / "wav.scp").write_text(format_rows("utterance-{0} sox {0}.wav -t wav - |"))
    with pytest.raises(InputError, match="line 1: commands are not supported"):
        read_data(directory)
