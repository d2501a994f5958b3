"""Attention targets from the boxes of caption phrases, by token and grid cell."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import tensorflow as tf

from training.data.sequences import CHUNK_SIZE
from training.tasks.caption.boxes import Phrase
from training.tasks.caption.dataset import CaptionedImage
from zoo.common.batching import iterate_batches
from zoo.tokenizers.tokenizer import Tokenizer

MAX_SMALL_OBJECT_COVERAGE = 0.1  # The boxes of a small object cover less than this fraction of the image.


class BoxGuides:
    """For each caption of `images`, by index: the token range of each phrase's last word, and the phrase."""

    def __init__(self, images: list[CaptionedImage], tokenizer: Tokenizer, grid_size: int) -> None:
        self.grid_size = grid_size
        self.phrases_by_caption: dict[int, list[tuple[slice, Phrase]]] = defaultdict(list)
        captions = enumerate((image, caption) for image in images for caption in image.captions)
        annotated_captions = [
            (index, text, phrases) for index, (image, text) in captions if (phrases := image.phrases.get(text))
        ]
        for chunk in iterate_batches(annotated_captions, CHUNK_SIZE):
            all_ends = tokenizer.tokenize_with_offsets(tf.constant([text for _, text, _ in chunk])).ends.to_list()
            for (index, _, phrases), ends in zip(chunk, all_ends, strict=True):
                for phrase in phrases:
                    first, last = np.searchsorted(ends, (phrase.start + 1, phrase.stop))
                    self.phrases_by_caption[index].append((slice(first, last + 1), phrase))

    def __bool__(self) -> bool:
        return bool(self.phrases_by_caption)

    def pad_rows(self, indices: np.ndarray, length: int) -> np.ndarray:
        """[N, length, cells], zero at a token that has no boxes."""
        guide = np.zeros((len(indices), length, self.grid_size**2), np.float32)
        for row, index in enumerate(indices):
            for tokens, phrase in self.phrases_by_caption.get(index, ()):
                guide[row, tokens] = phrase.compute_coverage(self.grid_size)
        return guide

    def compute_pointing_scores(self, attention: Iterable[tuple[int, np.ndarray]]) -> dict[str, float]:
        """The percentage of phrases whose first head token has its attention peak inside their boxes.

        `attention` has (caption index, weights [T, cells]) pairs. Each cell is weighted by its box coverage.
        """
        hits = []
        small_object_hits = []
        for index, weights in attention:
            for tokens, phrase in self.phrases_by_caption.get(index, ()):
                coverage = phrase.compute_coverage(self.grid_size)
                hit = 100 * float(coverage[weights[tokens.start].argmax()])
                hits.append(hit)
                if coverage.mean() < MAX_SMALL_OBJECT_COVERAGE:
                    small_object_hits.append(hit)
        hits_by_metric = {"pointing": hits, "pointing_small": small_object_hits}
        return {name: float(np.mean(values)) for name, values in hits_by_metric.items() if values}
