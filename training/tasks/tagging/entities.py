"""Generated entity tagging data: random names whose type only the context determines."""

import random
from pathlib import Path

SPLIT_SIZES = {"train": 1500, "validation": 100, "test": 200}
TEMPLATES = (
    "PERSON works for FIRM in PLACE .",
    "FIRM opened an office in PLACE last year .",
    "Yesterday PERSON flew from PLACE to PLACE .",
    "PERSON told PERSON that FIRM is hiring .",
    "Shares of FIRM fell after PERSON resigned .",
    "It rained in PLACE , so PERSON stayed at home .",
)


def write_entities(directory: Path) -> None:
    """Write one word and its tag per line, with an empty line after each sentence."""
    rng = random.Random(0)

    def make_name() -> str:
        return "".join(rng.choice("bdfklmnrstv") + rng.choice("aeiou") for _ in range(rng.randint(2, 3))).title()

    def make_lines(word: str) -> str:
        if word not in ("PERSON", "FIRM", "PLACE"):
            return f"{word}\tO\n"
        return "".join(f"{make_name()}\t{prefix}-{word}\n" for prefix in "BI"[: rng.randint(1, 2)])

    for split, count in SPLIT_SIZES.items():
        sentences = ("".join(map(make_lines, rng.choice(TEMPLATES).split())) for _ in range(count))
        (directory / f"{split}.txt").write_text("\n".join(sentences))
