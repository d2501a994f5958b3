"""A text, or a pair of texts, to a label."""

import shutil
from pathlib import Path

from training.core.registry import TrainingSpec
from training.data.downloads import download_file, extract_zip
from training.data.named_dataset import NamedDataset
from training.tasks.classify.dataset import ClassificationDataset
from training.tasks.classify.generated import write_claims, write_tickets

SST_URL = "https://nlp.stanford.edu/sentiment/trainDevTestTrees_PTB.zip"
SICK_URL = "https://alt.qcri.org/semeval2014/task1/data/uploads/"


def _download_sst(directory: Path, download_directory: Path) -> None:
    extract_zip(download_file(SST_URL, download_directory), download_directory)
    shutil.copytree(download_directory / "trees", directory, dirs_exist_ok=True)


def _download_sick(directory: Path, download_directory: Path) -> None:
    for split in ("train", "trial", "test_annotated"):
        extract_zip(download_file(f"{SICK_URL}sick_{split}.zip", download_directory), directory)


NAMED_DATASETS = {
    "tickets": NamedDataset(
        "generated requests to four departments",
        "tickets-1",
        write_tickets,
        True,
        "train-classify DATA=sst2",
        supports_recipe=lambda recipe: recipe.pairs is not True,
    ),
    "sst2": NamedDataset(
        "9,600 sentences of film reviews, positive or negative (Socher et al. 2013)", "sst", _download_sst
    ),
    "sick": NamedDataset("9,900 pairs of sentences, for entailment (Marelli et al. 2014)", "sick", _download_sick),
    "claims": NamedDataset(
        "generated pairs labelled entailment, contradiction or neutral",
        "claims-1",
        write_claims,
        True,
        "train-classify RECIPE=decomposable DATA=sick",
    ),
}
TASK = TrainingSpec(ClassificationDataset, f"{__name__}.task:ClassifyTask", NAMED_DATASETS)
