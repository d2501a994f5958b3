"""Speech to text."""

from pathlib import Path

from training.core.registry import TrainingSpec
from training.data.downloads import download_file, extract_zip
from training.data.named_dataset import NamedDataset
from training.tasks.transcribe.dataset import SpeechDataset
from training.tasks.transcribe.tunes import write_tunes

AN4_URL = "https://github.com/cmusphinx/an4/archive/b567d132f43304e70a2b2eca6077f22255311812.zip"


def _download_an4(directory: Path, download_directory: Path) -> None:
    extract_zip(download_file(AN4_URL, download_directory), directory)


NAMED_DATASETS = {
    "tunes": NamedDataset(
        "generated tunes, with the names of their notes", "tunes-1", write_tunes, True, "train-speech DATA=an4"
    ),
    "an4": NamedDataset(
        "1,078 recordings of letters, numbers and commands (Carnegie Mellon University)", "an4", _download_an4
    ),
}
TASK = TrainingSpec(SpeechDataset, f"{__name__}.task:TranscribeTask", NAMED_DATASETS)
