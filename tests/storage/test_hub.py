import json
from fnmatch import fnmatch
from types import SimpleNamespace

import pytest

from zoo.storage import hub

OTHER_VARIANT = "model.fp32-00001-of-00002.safetensors"


@pytest.mark.parametrize("shards", [[], ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"]])
def test_only_one_weight_variant_is_downloaded_and_read(shards, tmp_path, monkeypatch):
    expected = shards or ["model.safetensors"]
    remote_files = dict.fromkeys(["config.json", *expected, OTHER_VARIANT], "{}")
    if shards:
        remote_files["model.safetensors.index.json"] = json.dumps({"weight_map": dict(enumerate(shards))})

    def download_snapshot(repository, allow_patterns, dry_run=False, **_):
        names = [name for name in remote_files if any(fnmatch(name, pattern) for pattern in allow_patterns)]
        if dry_run:
            return [SimpleNamespace(file_size=1, will_download=True) for _ in names]
        for name in names:
            (tmp_path / name).write_text(remote_files[name])
        return str(tmp_path)

    monkeypatch.setattr("huggingface_hub.snapshot_download", download_snapshot)
    assert sorted(path.name for path in hub.fetch_model("owner/name").glob("*.safetensors")) == expected
    (tmp_path / OTHER_VARIANT).touch()
    assert [path.name for path in hub.find_weight_files(tmp_path)] == expected
