import os
import subprocess
import sys

import pytest

from zoo import InputError
from zoo.storage.files import check_writable, get_next_version_path, write_atomically

CRASHING_WRITER = """
import os, pathlib, sys
from zoo.storage.files import write_atomically
with write_atomically(pathlib.Path(sys.argv[1])):
    os._exit(0)
"""


def test_write_atomically_removes_stale_directory_and_keeps_active_one(tmp_path):
    subprocess.run([sys.executable, "-c", CRASHING_WRITER, tmp_path / "crashed"], check=True)
    assert len(os.listdir(tmp_path)) == 1
    with write_atomically(tmp_path / "outer") as outer_path:
        with write_atomically(tmp_path / "inner") as inner_path:
            inner_path.touch()
        outer_path.touch()
    assert sorted(os.listdir(tmp_path)) == ["inner", "outer"]


@pytest.mark.parametrize("file_name", ["2024/dog.jpg", "dog.jpg"])
def test_next_version_path_rejects_directory_with_other_files(file_name, tmp_path):
    (tmp_path / file_name).parent.mkdir(exist_ok=True)
    (tmp_path / file_name).touch()
    with pytest.raises(InputError, match="not a versioned model directory"):
        get_next_version_path(tmp_path, "saved_model.pb")


def test_check_writable_rejects_invalid_path_and_creates_nothing(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="Cannot write to"):
        check_writable(tmp_path / "file/model")
    check_writable(tmp_path / "new/model")
    assert os.listdir(tmp_path) == ["file"]
