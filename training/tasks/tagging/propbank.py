"""PropBank on the English Web Treebank. One archive has the roles, and the other the words."""

import tarfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from training.tasks.tagging.conll import WORD_COLUMN, parse_conll_propositions, split_blocks
from training.tasks.tagging.tagged import Line, TaggedSentence, format_line
from zoo.common.errors import InputError


def join_propbank(roles_archive: Path, treebank_archive: Path, directory: Path) -> None:
    """Write train.bio.txt, dev.bio.txt and test.bio.txt from the two archives."""
    files = _read_archive_files(roles_archive, "/data/google/ewt/", "/docs/evaluation/ewt.") | _read_archive_files(
        treebank_archive, "/not-to-release/sources/"
    )
    for split in ("train", "dev", "test"):
        if f"ewt.{split}.txt" not in files:
            raise InputError(f"{roles_archive} lacks its list of {split} documents. Remove it, and try again.")
        names = [PurePosixPath(path).name.removesuffix(".conllu") for path in files[f"ewt.{split}.txt"].split()]
        propositions = (
            proposition
            for name in names
            if f"{name}.gold_skel" in files
            for proposition in _parse_document(files[f"{name}.gold_skel"], files[f"{name}.conllu"], name)
            if proposition.predicate is not None
        )
        (directory / f"{split}.bio.txt").write_bytes("".join(map(format_line, propositions)).encode())


def _read_archive_files(archive: Path, *directories: str) -> dict[str, str]:
    """Map file names to contents, for the archive members under `directories`."""
    try:
        with tarfile.open(archive) as tar:
            return {
                PurePosixPath(member.name).name: file.read().decode()
                for member in tar
                if any(directory in member.name for directory in directories) and (file := tar.extractfile(member))
            }
    except tarfile.TarError, EOFError:
        raise InputError(f"{archive} is truncated or corrupt. Remove it, and try again.") from None


def _parse_document(skeleton: str, conllu: str, name: str) -> Iterator[TaggedSentence]:
    for rows, tokens in zip(_split_sentences(skeleton), _split_sentences(conllu), strict=True):
        words = [cells[1] for _, cells in tokens if cells[0].isdecimal()]  # 8.1 is an elided word
        if len(words) == len(rows):  # one training sentence is tokenized differently in the two archives
            for (_, cells), word in zip(rows, words, strict=True):
                cells[WORD_COLUMN] = word
            yield from parse_conll_propositions(rows, name)


def _split_sentences(text: str) -> Iterator[list[Line]]:
    return split_blocks(enumerate((line.split() for line in text.split("\n") if not line.startswith("#")), start=1))
