"""Inference of the word splitting rules of tagged data, so that raw text is split the same way."""

from collections.abc import Iterable, Sequence
from itertools import islice

import regex

from zoo.tokenizers.word_rules import RULE_PATTERNS, WordRules


def infer_word_rules(sentences: Iterable[Sequence[str]], rules: WordRules) -> WordRules:
    """Resolve each "auto" rule to true if most of its matches are unsplit. With no matches, only `letters` is true."""
    text = "\n".join(" ".join(words) for words in islice(sentences, 50_000))

    def infer_word_rule(kind: str) -> bool:
        counts = (len(regex.findall(rf"(?<!\S)(?:{pattern})(?!\S)", text)) for pattern in RULE_PATTERNS[kind])
        unsplit_count, split_count = counts
        return unsplit_count > split_count or (kind == "letters" and not split_count)

    return rules.model_copy(update={kind: infer_word_rule(kind) for kind, value in rules if value == "auto"})
