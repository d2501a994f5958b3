def compute_f_scores(true_positives: int, predicted_count: int, expected_count: int) -> dict[str, float]:
    """Return precision, recall and their harmonic mean, from 0 to 100."""
    return {
        "precision": 100 * true_positives / max(predicted_count, 1),
        "recall": 100 * true_positives / max(expected_count, 1),
        "f1": 200 * true_positives / max(predicted_count + expected_count, 1),
    }
