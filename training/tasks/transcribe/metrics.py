"""Word and character error rates, by jiwer."""

import jiwer

# Letter case and punctuation are not scored.
NORMALIZE_TRANSCRIPT = jiwer.Compose(
    [jiwer.ToLowerCase(), jiwer.RemovePunctuation(), jiwer.RemoveMultipleSpaces(), jiwer.Strip()]
)


def compute_error_rates(outputs: list[str], references: list[str]) -> dict[str, float]:
    """`wer` and `cer`: the edit distance per 100 reference words and characters."""
    predicted = NORMALIZE_TRANSCRIPT(outputs)
    expected = NORMALIZE_TRANSCRIPT(references)
    return {"wer": 100.0 * jiwer.wer(expected, predicted), "cer": 100.0 * jiwer.cer(expected, predicted)}
