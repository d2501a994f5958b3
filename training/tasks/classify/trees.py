"""Stanford Sentiment Treebank files, in which every phrase has a rating from 0 to 4."""

import re
from collections.abc import Iterator

TREE = re.compile(r"\([0-4] .*\)")
LABELS = {0: "negative", 1: "negative", 3: "positive", 4: "positive"}  # SST-2 excludes the neutral rating.
ESCAPES = {"-LRB-": "(", "-RRB-": ")", "\\/": "/", "\\*": "*"}


def iterate_rated_phrases(tree: str) -> Iterator[tuple[list[str], int]]:
    """Yield the words and the rating of every phrase in post-order, so the whole sentence is last."""
    words: list[str] = []
    open_phrases = []
    for rating, word, _ in re.findall(r"\(([0-4]) |([^() ]+)|(\))", tree):
        if rating:
            open_phrases.append((len(words), int(rating)))
        elif word:
            words.append(re.sub("|".join(map(re.escape, ESCAPES)), lambda match: ESCAPES[match[0]], word))
        elif open_phrases:
            start, phrase_rating = open_phrases.pop()
            yield words[start:], phrase_rating
