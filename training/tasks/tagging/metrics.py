"""Span precision, recall and F1, as the CoNLL-2005 scorer counts them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from training.common.f_scores import compute_f_scores
from zoo.common.bio_tags import VERB, extract_spans

Argument = tuple[str, tuple[tuple[int, int], ...]]  # a label, and the start and stop of each segment


def extract_arguments(tags: Sequence[str]) -> set[Argument]:
    """A C-X segment is merged into the preceding X, or counts as an X if there is none. The verb is excluded."""
    arguments: list[tuple[str, list[tuple[int, int]]]] = []
    latest_segments: dict[str, list[tuple[int, int]]] = {}
    for label, start, stop in extract_spans(tags):
        role = label.removeprefix("C-")
        if role == label or role not in latest_segments:
            latest_segments[role] = []
            arguments.append((role, latest_segments[role]))
        latest_segments[role].append((start, stop))
    return {(role, tuple(segments)) for role, segments in arguments if role != VERB}


def compute_role_scores(predicted: Iterable[Sequence[str]], expected: Iterable[Sequence[str]]) -> dict[str, Any]:
    """`precision`, `recall` and `f1` (0 to 100), overall and under `roles` per role, by descending frequency."""
    true_positives = Counter[str]()
    predicted_counts = Counter[str]()
    expected_counts = Counter[str]()
    for predicted_tags, expected_tags in zip(predicted, expected, strict=True):
        predicted_arguments = extract_arguments(predicted_tags)
        expected_arguments = extract_arguments(expected_tags)
        true_positives.update(role for role, _ in predicted_arguments & expected_arguments)
        predicted_counts.update(role for role, _ in predicted_arguments)
        expected_counts.update(role for role, _ in expected_arguments)
    role_scores = {}
    for role in sorted(expected_counts | predicted_counts, key=lambda role: (-expected_counts[role], role)):
        scores = compute_f_scores(true_positives[role], predicted_counts[role], expected_counts[role])
        role_scores[role] = scores | {"count": expected_counts[role]}
    total_scores = compute_f_scores(true_positives.total(), predicted_counts.total(), expected_counts.total())
    return {**total_scores, "roles": role_scores}


def compute_predicate_scores(predicted: Iterable[Iterable[int]], expected: Iterable[Iterable[int]]) -> dict[str, float]:
    """Score predicate detection. Both arguments have the word indices of each sentence's predicates."""

    def collect_positions(sentences: Iterable[Iterable[int]]) -> set[tuple[int, int]]:
        return {(sentence_index, index) for sentence_index, indices in enumerate(sentences) for index in indices}

    predicted_positions = collect_positions(predicted)
    expected_positions = collect_positions(expected)
    true_positives = len(predicted_positions & expected_positions)
    scores = compute_f_scores(true_positives, len(predicted_positions), len(expected_positions))
    return {f"predicate_{name}": score for name, score in scores.items()}
