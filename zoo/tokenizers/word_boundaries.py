"""Word boundaries by English treebank conventions. The patterns are valid both in RE2 and in the `regex` module."""

from collections.abc import Callable

import regex

from zoo.tokenizers.unicode_patterns import LETTER, UNSPACED_CHARACTER
from zoo.tokenizers.word_rules import CLITIC, RULE_PATTERNS, WordRules

MODIFIERS = "[\\pM\U0001f3fb-\U0001f3ff]*"
ALPHABETIC = "\\w\u00c0-\u052f"  # RE2 cannot repeat the class of all letters 64 times.
ADDRESS_PATTERN = rf"[a-z]{{2,9}}://\S*[\pL\pN_/]|[{ALPHABETIC}.+-]{{1,64}}@[{ALPHABETIC}]+(?:\.[{ALPHABETIC}]+)+"
TREEBANK_PATTERNS = (
    r"(?:\pL\.){2,}|(?:Mrs?|Ms|Dr|Prof|St|Jr|vs)\.|[A-Z]\x01",  # abbreviations and initials
    r"\p{Nd}+(?:[.,:/]\p{Nd}+)+",
    rf"{CLITIC}\b|{LETTER}+(?:['’]{LETTER}+)?",
    r"[.!?]+|-+",
)
GRAPHEME_PATTERN = f"[\U0001f1e6-\U0001f1ff]{{2}}|\\S{MODIFIERS}(?:\u200d\\S{MODIFIERS})*"
INITIAL_PATTERN = r"((?:^|[^\pL\pN.])[A-HJ-Z])\.( +\p{Lu})"


def insert_boundaries[Text](text: Text, rules: WordRules, replace: Callable[[Text, str, str], Text]) -> Text:
    """`text` with spaces between its words. `replace(text, pattern, rewrite)` works on strings or on tensors."""
    if rules.letters is False:
        return replace(text, f"({GRAPHEME_PATTERN})", r" \1 ")
    if rules.ideographs is False:
        text = replace(text, rf"({UNSPACED_CHARACTER}\pM*)", r" \1 ")
    # RE2 has no lookahead, so an initial's period is first replaced by a control character. Matches can overlap.
    for _ in range(2):
        text = replace(text, INITIAL_PATTERN, "\\1\x01\\2")
    single_word_patterns = [
        RULE_PATTERNS[name][0]
        for name in ("mentions", "hashtags", "hyphens", "emoticons")
        if getattr(rules, name) is True
    ]
    text = replace(
        text, f"({'|'.join([ADDRESS_PATTERN, *single_word_patterns, *TREEBANK_PATTERNS, GRAPHEME_PATTERN])})", r" \1 "
    )
    if rules.clitics is not True:
        text = replace(text, rf" ([^ /]*?{LETTER})({CLITIC}) ", r" \1 \2 ")  # did n't, Tom 's
    return replace(text, "\x01", ".")


def split_string(text: str, rules: WordRules) -> list[str]:
    """The words of `text`, as `split_words` gives them, without TensorFlow."""
    return insert_boundaries(text, rules, lambda text, pattern, rewrite: regex.sub(pattern, rewrite, text)).split()
