import json
import shutil

import pytest

from tests.families.tiny_checkpoints import write_bert, write_t5, write_whisper
from training.core.registry import get_training_spec
from zoo.config.registry import TASK_PACKAGES
from zoo.storage import hub


@pytest.fixture(scope="session")
def bert(tmp_path_factory):
    return write_bert(tmp_path_factory.mktemp("bert"))


@pytest.fixture(scope="session")
def t5(tmp_path_factory):
    return write_t5(tmp_path_factory.mktemp("t5"))


@pytest.fixture(scope="session")
def flan_t5(tmp_path_factory):
    return write_t5(tmp_path_factory.mktemp("flan_t5"), is_flan=True)


@pytest.fixture(scope="session")
def whisper(tmp_path_factory):
    return write_whisper(tmp_path_factory.mktemp("whisper"))


@pytest.fixture
def copy_checkpoint(tmp_path):
    """Copies a checkpoint. Each keyword is a JSON file's stem, with the fields to update or None to delete the file."""

    def copy_with_changes(checkpoint, **files):
        directory = shutil.copytree(checkpoint.directory, tmp_path / "checkpoint")
        for stem, fields in files.items():
            path = directory / f"{stem}.json"
            if fields is None:
                path.unlink()
            else:
                path.write_text(json.dumps(hub.read_config(directory, path.name) | fields))
        return directory

    return copy_with_changes


@pytest.fixture
def skip_samples(monkeypatch):
    """Training logs no samples, which would trace the `attend` signature and render plots."""
    for task in TASK_PACKAGES:
        monkeypatch.setattr(get_training_spec(task).get_task_class(), "make_samples", lambda *_: [])


@pytest.fixture
def skip_final_scoring(monkeypatch, skip_samples):
    """`training.train` loads the best checkpoint without scoring it again."""
    monkeypatch.setattr("training.runs.train._finalize_run", lambda *_: None)


@pytest.fixture
def skip_validation(monkeypatch, skip_final_scoring):
    """Training traces no inference signature, and returns its latest checkpoint."""
    monkeypatch.setattr("training.runs.recorder.Recorder._run_validation", lambda *_: None)
