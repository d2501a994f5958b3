"""Semantic role labelling and other span tagging."""

from pathlib import Path

from training.core.registry import TrainingSpec
from training.data.downloads import download_file, download_listed_files
from training.data.named_dataset import NamedDataset
from training.tasks.tagging.clauses import write_clauses
from training.tasks.tagging.dataset import TaggingDataset
from training.tasks.tagging.entities import write_entities
from training.tasks.tagging.propbank import join_propbank

PROPBANK_URL = "https://github.com/propbank/propbank-release/archive/4abade0b53ce4a181e1d98b3518101c1a44d395a.tar.gz"
TREEBANK_URL = "https://github.com/UniversalDependencies/UD_English-EWT/archive/r2.2.tar.gz"
WNUT_URL = "https://raw.githubusercontent.com/leondz/emerging_entities_17/e52a2d2a71ac1a051ca2d532eef28653c5c02603/"
WNUT_CHECKSUMS = Path(__file__).with_name("wnut17.sha256")


def _download_wnut(directory: Path, download_directory: Path) -> None:
    download_listed_files(WNUT_CHECKSUMS, WNUT_URL, directory, download_directory)


def _download_propbank(directory: Path, download_directory: Path) -> None:
    join_propbank(
        download_file(PROPBANK_URL, download_directory), download_file(TREEBANK_URL, download_directory), directory
    )


NAMED_DATASETS = {
    "clauses": NamedDataset(
        "generated sentences, active and passive", "clauses-1", write_clauses, True, "train-srl DATA=propbank-ewt"
    ),
    "propbank-ewt": NamedDataset("50,000 propositions of PropBank on web text", "propbank-ewt", _download_propbank),
    "entities": NamedDataset(
        "generated sentences with person, company and location names",
        "entities-1",
        write_entities,
        True,
        "train-tag DATA=wnut17",
    ),
    "wnut17": NamedDataset(
        "5,700 tweets and comments with named entities (Derczynski et al. 2017)", "wnut17", _download_wnut
    ),
}
TASK = TrainingSpec(TaggingDataset, f"{__name__}.task:TaggingTask", NAMED_DATASETS)
