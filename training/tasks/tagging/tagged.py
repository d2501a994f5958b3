"""The tagged sentence that all readers return, and conversion between tag schemes."""

import re
from collections.abc import Iterable, Iterator, Sequence
from sys import intern
from typing import NamedTuple

from zoo.common.bio_tags import CONTINUATION_PREFIXES, OPEN_SPAN_PREFIXES, OUTSIDE, TAG_PATTERN
from zoo.common.errors import InputError

Line = tuple[int, list[str]]  # the line number and the cells


class TaggedSentence(NamedTuple):
    words: tuple[str, ...]
    predicate: int | None
    tags: tuple[str, ...]  # valid BIO
    location: str  # the file and line, for messages
    split: str | None = None


def format_line(sentence: TaggedSentence) -> str:
    return f"{sentence.predicate} {' '.join(sentence.words)} ||| {' '.join(sentence.tags)}\n"


def split_document(sentence: TaggedSentence, max_word_count: int = 256) -> Iterator[TaggedSentence]:
    """Split a document without a predicate into parts of about `max_word_count` words, never inside a span."""
    start = 0
    word_count = len(sentence.words)
    while start < word_count:
        stops = range(start + max_word_count if sentence.predicate is None else word_count, word_count)
        stop = next((stop for stop in stops if not sentence.tags[stop].startswith("I-")), word_count)
        yield sentence._replace(words=sentence.words[start:stop], tags=sentence.tags[start:stop])
        start = stop


def are_bare_labels(tags: Sequence[str], location: str) -> bool:
    """Whether `tags` are labels without a prefix, such as parts of speech. Each is then a one-word span."""
    labels = [tag.upper() for tag in tags if tag.upper() != OUTSIDE]
    if sum(bool(TAG_PATTERN.fullmatch(tag)) for tag in labels) >= len(labels) / 2:
        return False
    if all(tag.lstrip("-").isdecimal() for tag in labels):
        raise InputError(
            f"{location}: the tags are numbers, such as {min(labels)}. Use names, or another column: --set tag=NAME."
        )
    if {re.split("[-_]", tag)[-1] for tag in labels} >= {"B", "I"}:
        raise InputError(
            f"{location}: the scheme of the tag '{min(labels)}' is not supported. Use O, B-LABEL and I-LABEL."
        )
    return True


def convert_to_bio(tags: Iterable[tuple[str, str]], has_bare_labels: bool = False) -> tuple[str, ...]:
    """Convert (tag, location) pairs to BIO tags from BIO, IOB1 (where I may start a span), BIOES or a variant."""
    bio_tags = []
    open_label = None
    for tag, location in tags:
        if has_bare_labels and len(tag.split()) == 1 and tag.upper() != OUTSIDE:
            prefix, label = "S", tag.upper()
        elif match := TAG_PATTERN.fullmatch(tag):
            prefix, label = (match[1] or OUTSIDE).upper(), (match[2] or "").upper()
        else:
            raise InputError(f"{location}: '{tag}' is not a tag. Expected O, B-LABEL or I-LABEL.")
        is_continuation = prefix in CONTINUATION_PREFIXES and label == open_label
        bio_tags.append(intern(f"{'I' if is_continuation else 'B'}-{label}") if label else OUTSIDE)
        open_label = label if prefix in OPEN_SPAN_PREFIXES else None
    return tuple(bio_tags)
