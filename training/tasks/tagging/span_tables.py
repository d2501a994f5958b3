"""Raw texts with spans by character offsets, as doccano, Label Studio, Prodigy and spaCy export them."""

import json
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

from training.data.formats import format_location
from training.data.headings import TEXT
from training.data.tables import Table
from training.data.text_files import clean_text
from training.tasks.tagging.tagged import TaggedSentence
from zoo.common.bio_tags import OUTSIDE
from zoo.common.errors import InputError
from zoo.tasks.tagging import TaggingRecipe
from zoo.tokenizers.word_boundaries import split_string
from zoo.tokenizers.word_rules import WordRules

SPAN_HEADINGS = ("spans", "entities", "annotations", "label", "labels", "ner")


class CharacterSpan(NamedTuple):
    start: int
    end: int
    label: str
    text: str | None = None  # the span's text, if the export includes it


def find_span_column(table: Table, name: str) -> int | None:
    """The index of the column whose cells list spans, if the table has one."""
    indices = [table.find_column(name)] if name else [table.find_column("", [heading]) for heading in SPAN_HEADINGS]
    for index in (index for index in indices if index is not None):
        cells = map(_parse_cell, table.get_column(index))
        if any(isinstance(cell, list) and cell and isinstance(cell[0], list | dict) for cell in cells):
            return index
    return None


def read_span_table(table: Table, recipe: TaggingRecipe) -> Iterator[TaggedSentence]:
    spans_column = find_span_column(table, recipe.columns.tag)
    text_column = table.find_column(recipe.columns.word, [*TEXT, "data"])
    if spans_column is None or text_column is None:
        raise InputError(
            f"{table.describe_columns()}. Select the text with --set word=NAME, and the spans with --set tag=NAME."
        )
    # Ideographs are split by default, since single characters match any span boundary.
    word_rules = recipe.whole.model_copy(update={"ideographs": recipe.whole.ideographs is True})
    description = f"text from {table.names[text_column]}, spans from {table.names[spans_column]}"
    for row_number, (text, cell), split in table.select_rows(description, [text_column, spans_column]):
        location = format_location(table.path, row_number)
        try:
            text = _get_text(text)
            spans = sorted(set(_parse_spans(cell, table.names[spans_column] == "annotations")))
            words, tags = _tag_words(text, spans, word_rules)
        except InputError as error:
            table.report.record_skipped_input(location, str(error))
        except KeyError, TypeError, ValueError, AttributeError, IndexError:
            raise InputError(
                f"{location}: expected a text, and spans that each have a start, an end and a label."
            ) from None
        else:
            yield TaggedSentence(tuple(words), None, tuple(tags), location, split)


def _parse_cell(cell: Any) -> Any:
    try:
        return json.loads(cell) if isinstance(cell, str) else cell
    except ValueError:
        return cell


def _get_text(cell: Any) -> str:
    """Label Studio nests the text under `data`. The offsets count any white space around it."""
    if isinstance(cell, dict):
        cell = cell["text"] if "text" in cell else next(iter(cell.values()))
    return str(getattr(cell, "unstripped", cell))


def _parse_spans(cell: Any, is_annotation_list: bool) -> Iterator[CharacterSpan]:
    items = _parse_cell(cell) or []
    if is_annotation_list and all("result" in item for item in items):  # Label Studio has one item per annotator.
        if not (submitted := [item for item in items if not item.get("was_cancelled")]):
            raise InputError("the annotations list is empty, or every entry has was_cancelled=true")
        items = [result["value"] for result in submitted[-1]["result"] if "labels" in result.get("value", ())]
    for item in items:
        if isinstance(item, list):
            start, end, label = item
            yield CharacterSpan(int(start), int(end), label)
        else:
            start, end = (int(item[key] if key in item else item[f"{key}_offset"]) for key in ("start", "end"))
            yield CharacterSpan(start, end, item["label"] if "label" in item else item["labels"][0], item.get("text"))


def _tag_words(text: str, spans: list[CharacterSpan], word_rules: WordRules) -> tuple[list[str], list[str]]:
    """Split `text` into words as inference does and at each span boundary. Return the words and their BIO tags."""
    for first, second in pairwise(spans):
        if second.start < first.end:
            raise InputError(f"the spans {first.start}:{first.end} and {second.start}:{second.end} overlap")
    words: list[str] = []
    tags: list[str] = []

    def add_segment(segment: str, label: str) -> None:
        for index, word in enumerate(split_string(clean_text(segment), word_rules)):
            words.append(word)
            tags.append(f"{'I' if index else 'B'}-{label}" if label else OUTSIDE)

    offset = 0
    for start, end, label, span_text in spans:
        if not 0 <= start < end <= len(text) or clean_text(span_text or text[start:end]) != clean_text(text[start:end]):
            raise InputError(f"the offsets {start}:{end} of the span '{label}' do not match the text")
        add_segment(text[offset:start], "")
        add_segment(text[start:end], "_".join(clean_text(label).upper().split()))
        offset = end
    add_segment(text[offset:], "")
    if not words:
        raise InputError("the text is empty")
    return words, tags
