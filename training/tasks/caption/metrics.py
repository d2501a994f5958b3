"""BLEU and CIDEr-D as the COCO caption scorer computes them."""

import math
from collections import Counter
from statistics import fmean

import regex
from sacrebleu.metrics import BLEU

from zoo.tokenizers.unicode_patterns import UNSPACED_CHARACTER

ORDERS = (1, 2, 3, 4)
# Scripts without spaces count by character. Hyphens stay inside words and `'s` is a word, as in the Penn Treebank.
WORD = regex.compile(
    rf"{UNSPACED_CHARACTER}|'(?:s|re|ve|ll|d|m)\b|[\w--{UNSPACED_CHARACTER}]+(?:[-/][\w--{UNSPACED_CHARACTER}]+)*",
    regex.VERSION1,
)

Ngrams = Counter[tuple[str, ...]]
Vector = dict[tuple[str, ...], float]  # tf-idf, by n-gram


def split_caption(caption: str) -> list[str]:
    """Split `caption` into lower-case words, without punctuation."""
    words: list[str] = WORD.findall(caption.lower())
    return words


def compute_caption_scores(captions: list[str], references: list[list[str]]) -> dict[str, float]:
    """`bleu1` to `bleu4` (0 to 100, with the brevity penalty) and `cider`, against all of each image's references."""
    candidates = [split_caption(caption) for caption in captions]
    reference_words = [[split_caption(reference) for reference in group] for group in references]
    cider = Cider(reference_words)
    cider_scores = [cider(index, [candidate])[0] for index, candidate in enumerate(candidates)]
    return {**_compute_bleu(candidates, reference_words), "cider": fmean(cider_scores)}


def _compute_bleu(candidates: list[list[str]], reference_words: list[list[list[str]]]) -> dict[str, float]:
    max_reference_count = max(map(len, reference_words))
    # sacreBLEU requires the same number of references for every image. Repeating one does not change the score.
    streams = [
        [" ".join(group[index % len(group)]) for group in reference_words] for index in range(max_reference_count)
    ]
    result = BLEU(tokenize="none", smooth_method="none").corpus_score(list(map(" ".join, candidates)), streams)
    return {f"bleu{n}": result.bp * math.prod(result.precisions[:n]) ** (1 / n) for n in ORDERS}


class Cider:
    """Vedantam et al. 2015, section 8: clipped tf-idf cosines of n-grams, with a penalty on differing length.

    Args:
        reference_words: each image's references, split into words.
    """

    def __init__(self, reference_words: list[list[list[str]]]) -> None:
        self.reference_words = reference_words
        self.document_frequencies: Ngrams = Counter()
        for references in reference_words:
            self.document_frequencies.update(
                {ngram for words in references for n in ORDERS for ngram in _count_ngrams(words, n)}
            )

    def __call__(self, image_index: int, candidates: list[list[str]]) -> list[float]:
        """The score of each candidate for the image at `image_index`."""
        references = [(len(words), self._compute_vectors(words)) for words in self.reference_words[image_index]]

        def compute_score(length: int, vectors: list[Vector]) -> float:
            return 10 * fmean(
                _compute_clipped_cosine(candidate_vector, reference_vector)
                * math.exp(-((length - reference_length) ** 2) / (2 * 6**2))
                for reference_length, reference_vectors in references
                for candidate_vector, reference_vector in zip(vectors, reference_vectors, strict=True)
            )

        return [compute_score(len(candidate), self._compute_vectors(candidate)) for candidate in candidates]

    def _compute_vectors(self, sentence: list[str]) -> list[Vector]:
        def compute_idf(ngram: tuple[str, ...]) -> float:
            return math.log(len(self.reference_words) / max(self.document_frequencies[ngram], 1))

        return [
            {ngram: count * compute_idf(ngram) for ngram, count in _count_ngrams(sentence, n).items()} for n in ORDERS
        ]


def _compute_clipped_cosine(candidate_vector: Vector, reference_vector: Vector) -> float:
    overlap = sum(
        min(candidate_vector[ngram], reference_vector[ngram]) * reference_vector[ngram]
        for ngram in candidate_vector
        if ngram in reference_vector
    )
    return overlap / (math.hypot(*candidate_vector.values()) * math.hypot(*reference_vector.values()) or 1)


def _count_ngrams(sentence: list[str], n: int) -> Ngrams:
    return Counter(tuple(sentence[index : index + n]) for index in range(len(sentence) - n + 1))
