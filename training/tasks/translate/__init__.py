"""Text to text."""

from functools import partial
from pathlib import Path

from training.core.registry import TrainingSpec
from training.data.downloads import download_file, download_listed_files, extract_zip
from training.data.named_dataset import NamedDataset
from training.tasks.translate.corpus import Corpus
from training.tasks.translate.dates import write_dates

MULTI30K_URL = "https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/"
MULTI30K_CHECKSUMS = Path(__file__).with_name("multi30k.sha256")
TATOEBA_URL = "https://www.manythings.org/anki/cmn-eng.zip"


def _download_multi30k(variant: str, directory: Path, download_directory: Path) -> None:
    download_listed_files(MULTI30K_CHECKSUMS, MULTI30K_URL, directory, download_directory, prefix=variant)


NAMED_DATASETS = {
    "dates": NamedDataset(
        "generated dates, from digits to words", "dates-1", write_dates, True, "train-translate DATA=multi30k"
    ),
    "multi30k": NamedDataset(
        "31,000 image descriptions in en, de and fr (Elliott et al. 2016)",
        "multi30k/raw",
        partial(_download_multi30k, "raw"),
        languages=("en", "de"),
    ),
    "multi30k-tok": NamedDataset(
        "the same in en and de, lower-cased and tokenised as in published results",
        "multi30k/tok",
        partial(_download_multi30k, "tok"),
        languages=("en", "de"),
    ),
    "tatoeba-en-zh": NamedDataset(
        "short English and Chinese sentences by tatoeba.org's contributors",
        "tatoeba",
        lambda directory, download_directory: extract_zip(download_file(TATOEBA_URL, download_directory), directory),
        file="cmn.txt",
        languages=("en", "zh"),
    ),
}
TASK = TrainingSpec(Corpus, f"{__name__}.task:TranslateTask", NAMED_DATASETS)
