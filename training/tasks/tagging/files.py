"""Files of tagged sentences: `INDEX words ||| tags` lines, CoNLL-2012 columns, or a table of words and tags."""

from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from sys import intern

from training.data.formats import TABLES, list_data_files, reject_unsupported_format
from training.data.report import Report
from training.data.splits import assign_file_splits, find_split_in_path
from training.data.table_reader import TableReader
from training.data.text_files import clean_text, get_suffix, read_lines
from training.tasks.common.reading import format_split_suffix
from training.tasks.tagging.conll import is_conll, parse_conll_propositions, split_blocks
from training.tasks.tagging.span_tables import read_span_table
from training.tasks.tagging.tagged import TaggedSentence, convert_to_bio
from training.tasks.tagging.word_columns import read_word_table
from zoo.common.bio_tags import VERB
from zoo.common.errors import InputError
from zoo.tasks.tagging import TaggingRecipe

SUFFIXES = (".txt", ".bio", ".iob", ".iob2", ".bmes", "conll", *TABLES)


def read_tagged_sentences(data: Path, recipe: TaggingRecipe, report: Report) -> Iterator[TaggedSentence]:
    for path, split in _find_data_files(data, report).items() if data.is_dir() else [(data, None)]:
        yield from (sentence._replace(split=sentence.split or split) for sentence in _read_file(path, recipe, report))
        report.record_read_file(path, report.files_read.get(str(path), "propositions") + format_split_suffix(split))


def _find_data_files(directory: Path, report: Report) -> dict[Path, str | None]:
    """Map each file to its split. A split that exists in several formats is read in the one that most splits use."""
    files = list_data_files(directory, report)
    candidates = [path for path in files if get_suffix(path).endswith(SUFFIXES) or find_split_in_path(path, directory)]
    splits = assign_file_splits(candidates, directory, report)
    suffix_split_pairs = {(get_suffix(path), split) for path, split in splits.items()}
    suffixes = sorted({get_suffix(path) for path in splits})
    suffixes.sort(
        key=lambda suffix: (
            not suffix.endswith(SUFFIXES),
            -sum(candidate == suffix for candidate, _ in suffix_split_pairs),
        )
    )
    suffix_by_split = {
        split: next(candidate for candidate in suffixes if (candidate, split) in suffix_split_pairs)
        for split in splits.values()
    }
    splits = {path: split for path, split in splits.items() if get_suffix(path) == suffix_by_split[split]}
    report.skip_remaining_rows(
        (path for path in files if path not in splits), "its suffix differs from that of the selected files"
    )
    return splits


def _read_file(path: Path, recipe: TaggingRecipe, report: Report) -> Iterator[TaggedSentence]:
    reject_unsupported_format(path)
    is_text = get_suffix(path) in (".csv", ".tsv") or get_suffix(path) not in TABLES
    first_lines = [line.split() for line in islice(read_lines(path, recipe.encoding), 50)] if is_text else []
    numbered_lines = enumerate(read_lines(path, recipe.encoding), start=1)
    lines = ((line_number, clean_text(line).split()) for line_number, line in numbered_lines)
    if any(len(cells) > 2 and "|||" in cells for cells in first_lines):
        return (
            _parse_proposition(cells, f"{path}, line {line_number}")
            for line_number, cells in lines
            if cells and cells[0][0] != "#"
        )
    if any(map(is_conll, first_lines)):
        return chain.from_iterable(parse_conll_propositions(block, path) for block in split_blocks(lines))
    if any('""start""' in cell for cells in first_lines for cell in cells):  # JSON spans in the cells of a CSV file
        return read_span_table(TableReader(path, recipe, report, lambda cells: "text" in cells).read_table(), recipe)
    return read_word_table(path, recipe, report)


def _parse_proposition(cells: list[str], location: str) -> TaggedSentence:
    if "|||" not in cells or not cells[0].isdecimal():
        raise InputError(f"{location}: expected the predicate's index, the words, ||| and the tags.")
    separator_index = len(cells) - 1 - cells[::-1].index("|||")
    predicate = int(cells[0][:9])
    words = cells[1:separator_index]
    tags = cells[separator_index + 1 :]
    if len(words) != len(tags):
        raise InputError(f"{location}: {len(words)} words but {len(tags)} tags.")
    if predicate >= len(words):
        raise InputError(
            f"{location}: the predicate's index, {cells[0]}, is out of range for {len(words)} words (0-based)."
        )
    bio_tags = convert_to_bio((tag, location) for tag in tags)
    if invalid_tags := [
        tag for tag, bio_tag in zip(tags, bio_tags, strict=True) if tag[0] in "Ii" and bio_tag[0] == "B"
    ]:
        raise InputError(f"{location}: {invalid_tags[0]} does not follow B{invalid_tags[0][1:]} or {invalid_tags[0]}.")
    if f"B-{VERB}" in bio_tags and bio_tags[predicate][2:] not in (VERB, f"C-{VERB}"):
        raise InputError(
            f"{location}: word {predicate} is '{words[predicate]}', which is not tagged V. Indices start at 0."
        )
    return TaggedSentence(tuple(map(intern, words)), predicate, bio_tags, location)
