"""sacreBLEU's BLEU and chrF."""

from itertools import zip_longest
from typing import Any

import regex
from sacrebleu.metrics import BLEU, CHRF

from zoo.tokenizers.unicode_patterns import UNSPACED_CHARACTER


def compute_translation_scores(outputs: list[str], references: list[list[str]]) -> dict[str, Any]:
    """`bleu` and `chrf` (0 to 100) against all of each source's references, with the scorers' signatures."""
    streams = list(zip_longest(*references))
    scorers = {"bleu": BLEU(tokenize=select_tokenizer([group[0] for group in references]), force=True), "chrf": CHRF()}
    scores = {name: float(scorer.corpus_score(outputs, streams).score) for name, scorer in scorers.items()}
    return scores | {f"{name}_signature": str(scorer.get_signature()) for name, scorer in scorers.items()}


def select_tokenizer(references: list[str]) -> str:
    def has_majority_match(pattern: str) -> bool:
        return sum(bool(regex.search(pattern, text)) for text in references) > len(references) / 2

    if has_majority_match(rf"(?!\p{{Han}}){UNSPACED_CHARACTER}"):
        return "char"
    if has_majority_match(r"\p{Han}"):
        return "zh"
    return "none" if has_majority_match(r" \.$") else "13a"  # Pre-tokenized text is not tokenized again.
