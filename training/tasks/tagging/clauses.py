"""Generated role labelling data: active and passive clauses, some embedded in reported speech."""

import random
from collections.abc import Iterator
from pathlib import Path

SPLIT_SIZES = {"train": 4000, "validation": 200, "test": 400}
NOUNS = ("dog", "cat", "fox", "child", "farmer", "doctor", "teacher", "bird", "horse", "robot", "sailor", "mouse")
ADJECTIVES = ("", "", "old", "small", "hungry", "clever", "tired")
VERBS = ("chased", "followed", "watched", "helped", "pushed", "called", "painted", "visited")
REPORTING_VERBS = ("said", "thought", "heard")
TIMES = ("yesterday", "last night", "in the morning", "on Monday")
LOCATIONS = ("in the garden", "near the river", "at home", "on the hill")

Phrases = list[tuple[str, str | None]]  # the text and the role of each phrase


def write_clauses(directory: Path) -> None:
    """Write the sentences as `INDEX words ||| tags` files. No sentence occurs in two splits."""
    rng = random.Random(0)
    seen_sentences: set[str] = set()
    for split, count in SPLIT_SIZES.items():
        lines: list[str] = []
        target_count = len(seen_sentences) + count
        while len(seen_sentences) < target_count:
            frames = _make_frames(rng)
            if (text := _join_phrases(frames[0])) not in seen_sentences:
                seen_sentences.add(text)
                lines += map(_format_line, frames)
        (directory / f"{split}.txt").write_text("".join(lines))


def _make_frames(rng: random.Random) -> list[Phrases]:
    """Return the phrases of one sentence, once for each of its predicates."""

    def make_noun_phrase() -> str:
        return f"{rng.choice(('the', 'a'))} {rng.choice(ADJECTIVES)} {rng.choice(NOUNS)}".replace("a old", "an old")

    agent = (make_noun_phrase(), "ARG0")
    verb = (rng.choice(VERBS), "V")
    patient = (make_noun_phrase(), "ARG1")
    voices: list[Phrases] = [[agent, verb, patient], [patient, ("was", None), verb, (f"by {agent[0]}", "ARG0")]]
    clause = rng.choice(voices)
    adjuncts: Phrases = [(rng.choice(TIMES), "ARGM-TMP"), (rng.choice(LOCATIONS), "ARGM-LOC")]
    clause += rng.sample(adjuncts, rng.randint(0, 2))
    if rng.random() < 0.6:
        return [[*clause, (".", None)]]
    speaker = make_noun_phrase()
    reporting_verb = rng.choice(REPORTING_VERBS)
    return [
        [(speaker, "ARG0"), (reporting_verb, "V"), (f"that {_join_phrases(clause)}", "ARG1"), (".", None)],
        [(f"{speaker} {reporting_verb} that", None), *clause, (".", None)],
    ]


def _join_phrases(phrases: Phrases) -> str:
    return " ".join(word for text, _ in phrases for word in text.split())


def _format_line(phrases: Phrases) -> str:
    def iterate_tags() -> Iterator[str]:
        for text, role in phrases:
            yield from (f"{'I' if index else 'B'}-{role}" if role else "O" for index in range(len(text.split())))

    text = _join_phrases(phrases)
    return f"{list(iterate_tags()).index('B-V')} {text[0].upper()}{text[1:]} ||| {' '.join(iterate_tags())}\n"
