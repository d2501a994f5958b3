"""Settings for splitting raw text into words. This module does not import TensorFlow."""

from typing import Literal

from zoo.common.settings import Settings
from zoo.tokenizers.unicode_patterns import LETTER, UNSPACED_CHARACTER

CLITIC = r"(?i:n['’]t|['’](?:s|re|ve|ll|d|m))"
# For each rule, the pattern of its single-word form and the pattern of its split form.
RULE_PATTERNS = {
    "mentions": (rf"@{LETTER}+", rf"@ {LETTER}+"),
    "hashtags": (rf"#{LETTER}+", rf"# {LETTER}+"),
    "hyphens": (rf"{LETTER}+(?:-{LETTER}+)+", rf"{LETTER}+ - {LETTER}+"),
    "emoticons": (r"[:;=]-?(?:[()]+|[DPp]\b)|<3\b", r"[:;=] (?:- )?[()DPp]|< 3"),
    "clitics": (rf"{LETTER}+{CLITIC}", rf"{LETTER}+ (?:{CLITIC}|['’] [st])"),
    "ideographs": (rf"{UNSPACED_CHARACTER}{{2,}}", rf"{UNSPACED_CHARACTER} {UNSPACED_CHARACTER} {UNSPACED_CHARACTER}"),
    "letters": ("[A-Za-z0-9]{2,}", "[A-Za-z0-9] [A-Za-z0-9]"),
}
Choice = Literal["auto"] | bool


class WordRules(Settings):
    """Which patterns are kept as one word when raw text is split. A new run infers each "auto" rule from its data."""

    mentions: Choice = "auto"
    hashtags: Choice = "auto"
    hyphens: Choice = "auto"
    emoticons: Choice = "auto"
    clitics: Choice = "auto"
    ideographs: Choice = "auto"
    letters: Choice = "auto"
