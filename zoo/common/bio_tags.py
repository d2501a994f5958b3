"""BIO tags, and the spans that they mark."""

import re
from collections.abc import Sequence
from typing import NamedTuple

OUTSIDE = "O"
VERB = "V"
TAG_PATTERN = re.compile(r"O|([BIMESLUW])[-_]([\w.$&/:+-]+)", re.IGNORECASE)  # BIO, BIOES or a similar scheme
CONTINUATION_PREFIXES = ("I", "M", "E", "L")  # the prefixes that can continue a span
OPEN_SPAN_PREFIXES = ("B", "I", "M")  # the prefixes after which a span can continue


class Span(NamedTuple):
    label: str
    start: int
    stop: int


def extract_spans(tags: Sequence[str]) -> list[Span]:
    """The spans of `tags`, which must be a valid BIO sequence."""
    spans = []
    for index, tag in enumerate(tags):
        if tag.startswith("B-"):
            spans.append(Span(tag[2:], index, index + 1))
        elif tag.startswith("I-"):
            spans[-1] = spans[-1]._replace(stop=index + 1)
    return spans


def format_brackets(words: Sequence[str], tags: Sequence[str]) -> str:
    """`[ARG0 Tom] [V chased] [ARG1 the cat] .`"""
    words = list(words)
    for label, start, stop in extract_spans(tags):
        words[start] = f"[{label} {words[start]}"
        words[stop - 1] += "]"
    return " ".join(words)
