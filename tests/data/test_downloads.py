import hashlib
import io
import json
import zipfile

import pytest

from training.core.registry import locate_data, read_dataset
from training.data import downloads
from training.recipes import load_data_recipe
from training.tasks import caption, translate
from zoo import InputError

CONTENT = bytes(range(256)) * 400
SHA256 = hashlib.sha256(CONTENT).hexdigest()


def make_zip(files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return content.getvalue()


def test_interrupted_download_resumes_and_sends_user_agent(file_server, tmp_path):
    file_server.files["big"] = CONTENT
    file_server.failures = [503, "truncate", 429, "truncate"]
    assert downloads.download_file(file_server.url + "big", tmp_path, SHA256).read_bytes() == CONTENT
    offsets = [int(headers.get("Range", "bytes=0-")[6:-1]) for headers in file_server.request_headers]
    assert offsets[:2] == [0, 0]
    assert 0 < offsets[2] == offsets[3] < offsets[4]
    assert all(headers["User-Agent"].startswith("attention-zoo/") for headers in file_server.request_headers)


def test_download_restarts_if_remote_file_changed(file_server, tmp_path, monkeypatch):
    monkeypatch.setattr(downloads, "RETRY_DELAYS", ())
    file_server.files["big"] = CONTENT[::-1]
    file_server.failures = ["truncate"]
    with pytest.raises(InputError, match="Cannot download"):
        downloads.download_file(file_server.url + "big", tmp_path, SHA256)
    file_server.files["big"] = CONTENT
    assert downloads.download_file(file_server.url + "big", tmp_path, SHA256).read_bytes() == CONTENT


def test_http_error_reports_status_and_manual_download_path(file_server, monkeypatch):
    monkeypatch.setattr(translate, "TATOEBA_URL", file_server.url + "cmn-eng.zip")
    file_server.failures = [406]
    with pytest.raises(InputError, match="HTTP 406 Not Acceptable") as error_info:
        locate_data("tatoeba-en-zh", "translate")
    with open(str(error_info.value).rpartition("save it as ")[2].removesuffix("."), "wb") as file:
        file.write(make_zip({"cmn.txt": "Hi.\t嗨。\tCC-BY 2.0\n", "_about.txt": "credits"}))
    for settings, pair in [({}, ("Hi.", "嗨。")), ({"source": "zh"}, ("嗨。", "Hi."))]:
        assert read_dataset(load_data_recipe("transformer", settings), "tatoeba-en-zh")[0] == pair
    assert len(file_server.request_headers) == 1


def test_flickr8k_is_downloaded_once_and_written_atomically(file_server, monkeypatch, tmp_path):
    monkeypatch.setattr(caption, "FLICKR8K_URL", file_server.url)
    file_server.files["Flickr8k_text.zip"] = make_zip({"Flickr_8k.trainImages.txt": "a.jpg\n"})
    file_server.files["Flickr8k_Dataset.zip"] = b"<html>"
    with pytest.raises(InputError, match="not a valid archive"):
        locate_data("flickr8k", "caption")
    assert not (tmp_path / "data/flickr8k").exists()

    file_server.files["Flickr8k_Dataset.zip"] = make_zip({"Flicker8k_Dataset/a.jpg": "a"})
    directory = locate_data("flickr8k", "caption").path
    assert locate_data("flickr8k", "caption").path == directory
    assert len(file_server.request_headers) == 3
    assert [path.name for path in directory.parent.iterdir() if path.is_dir()] == ["flickr8k"]


def test_flickr8k_with_missing_images_is_rejected(file_server, monkeypatch):
    monkeypatch.setattr(caption, "FLICKR8K_URL", file_server.url)
    file_server.files["Flickr8k_text.zip"] = make_zip({"Flickr_8k.trainImages.txt": "a.jpg\nb.jpg\n"})
    file_server.files["Flickr8k_Dataset.zip"] = make_zip({"Flicker8k_Dataset/a.jpg": "a"})
    with pytest.raises(InputError, match="lacks images"):
        locate_data("flickr8k", "caption")


def test_multi30k_checksums_are_verified(file_server, monkeypatch, tmp_path):
    checksums = tmp_path / "sums"
    checksums.write_text(f"{SHA256}  tok/train.en\n")
    monkeypatch.setattr(translate, "MULTI30K_URL", file_server.url)
    monkeypatch.setattr(translate, "MULTI30K_CHECKSUMS", checksums)
    file_server.files["tok/train.en"] = b"wrong"
    with pytest.raises(InputError, match="checksum"):
        locate_data("multi30k-tok", "translate")
    file_server.files["tok/train.en"] = CONTENT
    assert (locate_data("multi30k-tok", "translate").path / "train.en").read_bytes() == CONTENT


def test_coco_keeps_only_caption_annotations_and_validates_on_val2017(file_server, monkeypatch):
    def make_captions(split):
        return json.dumps(
            {"images": [{"id": 1, "file_name": f"{split}.jpg"}], "annotations": [{"image_id": 1, "caption": split}]}
        )

    monkeypatch.setattr(caption, "COCO_URL", file_server.url)
    files = {
        f"annotations/{kind}_{split}2017.json": make_captions(split)
        for kind in ("captions", "instances")
        for split in ("train", "val")
    }
    file_server.files["annotations/annotations_trainval2017.zip"] = make_zip(files)
    file_server.files |= {
        f"zips/{split}2017.zip": make_zip({f"{split}2017/{split}.jpg": split}) for split in ("train", "val")
    }
    summary = read_dataset(load_data_recipe("transformer-caption-coco", {}), "coco").make_summary()
    assert summary["examples"] == {"train": 1, "validation": 1, "test": 0}
    assert not summary["left_out"]
