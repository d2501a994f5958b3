"""Generated texts in which one or two keywords determine the label, so the expected attention is known."""

import csv
import random
from collections.abc import Callable
from pathlib import Path

TOPICS = {
    "billing": ["invoice", "refund", "payment", "receipt", "subscription"],
    "delivery": ["parcel", "courier", "shipment", "package", "tracking"],
    "account": ["password", "login", "username", "profile", "email"],
    "hardware": ["screen", "battery", "keyboard", "charger", "speaker"],
}
OPENINGS = ["", "Hello,", "Good morning,", "Sorry to bother you, but", "Since last week", "Once again"]
PROBLEMS = ["there is a problem with my {}", "I have a question about the {}", "my {} is still not right"]
ENDINGS = ["", "Please help.", "Thank you.", "Could somebody call me?", "It is rather urgent."]
ANIMALS = ["dog", "cat", "horse", "bird", "fox", "rabbit", "goat", "mouse"]
COLOURS = ["black", "white", "brown", "grey"]
ACTIONS = ["running", "sleeping", "eating", "jumping", "hiding", "drinking"]


def write_tickets(directory: Path) -> None:
    def make_ticket(rng: random.Random) -> list[str]:
        label = rng.choice(list(TOPICS))
        problem = rng.choice(PROBLEMS).format(rng.choice(TOPICS[label]))
        return [f"{rng.choice(OPENINGS)} {problem}. {rng.choice(ENDINGS)}".strip(), label]

    _write_csv(directory / "tickets.csv", ["text", "label"], make_ticket)


def write_claims(directory: Path) -> None:
    def make_claim(rng: random.Random) -> list[str]:
        animal, other_animal = rng.sample(ANIMALS, 2)
        action = rng.choice(ACTIONS)
        label_index = rng.randrange(3)
        claims = [
            f"A {animal} is {action}.",
            f"No {animal} is {action}.",
            f"{rng.choice(['A', 'No'])} {other_animal} is {action}.",
        ]
        label = ["entailment", "contradiction", "neutral"][label_index]
        return [f"A {rng.choice(COLOURS)} {animal} is {action}.", claims[label_index], label]

    _write_csv(directory / "claims.csv", ["text", "second_text", "label"], make_claim)


def _write_csv(path: Path, header: list[str], make_row: Callable[[random.Random], list[str]]) -> None:
    rng = random.Random(0)
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *(make_row(rng) for _ in range(2000))])
