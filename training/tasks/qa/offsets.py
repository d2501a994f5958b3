"""Locating an answer in its context, where `answer_start` is missing or wrong."""

import re
import unicodedata

import regex

from zoo.inference.result import SPACED_LETTER

INSIDE_WORD = regex.compile(f"(?<={SPACED_LETTER}){SPACED_LETTER}")
# In characters. A match inside a word, such as `on` in `London`, ranks as if it were this much further away.
PARTIAL_WORD_PENALTY = 20


def find_answer_span(context: str, answer: str, start: int | None) -> tuple[int, int] | None:
    """Return the offsets of the occurrence of `answer` that is nearest to `start`, or None if there is none.

    Without `start`, the first whole-word occurrence is preferred. An ASCII answer then requires one, since `no` is not
    an answer in `November`, whereas a Korean answer often lacks its suffix. `answer` has no surrounding whitespace.
    """
    if start is not None and start >= 0 and context.startswith(answer, start):
        return start, start + len(answer)

    def is_partial_word(match: re.Match[str]) -> bool:
        return any(INSIDE_WORD.match(context, offset) for offset in match.span(1))

    def compute_distance(match: re.Match[str]) -> int:
        is_partial = is_partial_word(match)
        if start is None:
            return match.start() + is_partial * len(context)
        return abs(match.start() - start) + is_partial * PARTIAL_WORD_PENALTY

    # The second pattern ignores the differences that editors introduce: case, whitespace and Unicode composition.
    forms = (unicodedata.normalize("NFC", answer), unicodedata.normalize("NFD", answer))
    variants = "|".join(r"\s+".join(map(re.escape, form.split())) for form in forms)
    for pattern in (re.escape(answer), f"(?i:{variants})"):
        match = min(re.finditer(f"(?=({pattern}))", context), key=compute_distance, default=None)
        if match and not (start is None and answer.isascii() and is_partial_word(match)):
            return match.span(1)
    return None
