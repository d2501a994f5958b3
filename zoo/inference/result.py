"""The interface that the results of all tasks share."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

import numpy as np
import regex

from zoo.tokenizers.unicode_patterns import UNSPACED_CHARACTER

if TYPE_CHECKING:  # matplotlib is slow to import, so it is imported lazily
    from zoo.plots.figure import AttentionFigure
    from zoo.plots.page import AttentionView

SPACED_LETTER = rf"(?!{UNSPACED_CHARACTER})\w"


class Result(ABC):
    @property
    def is_blank(self) -> bool:
        """Whether it has no attention to show."""
        return False

    @abstractmethod
    def plot(self) -> AttentionFigure:
        """Its attention as a matplotlib figure."""

    @abstractmethod
    def make_view(self) -> AttentionView:
        """Its answer and attention, for the HTML page of `--attention` and for the server's page."""

    def _repr_png_(self) -> bytes:
        return self.plot()._repr_png_()


def get_decoder_input_tokens(tokens: list[str], weights: np.ndarray | None = None) -> list[str]:
    """The keys of a decoder's self-attention: `tokens` shifted right by one position.

    Each separately decoded sentence has a start token, at which `weights` [..., T, T] are 1 on the diagonal.
    """
    sentence_starts = {0}
    if weights is not None:
        min_diagonal = np.diagonal(weights, 0, -2, -1).min(axis=(0, 1))
        sentence_starts.update(np.flatnonzero(min_diagonal == 1).tolist())
    return ["<s>" if index in sentence_starts else tokens[index - 1] for index in range(len(tokens))]


def mark_subwords(tokens: list[str], text: str) -> list[str]:
    """Labels for `tokens`, with a dot before each subword that continues a word of `text`: `to ·o many by ·tes`."""
    labels = []
    offset = 0
    for token in tokens:
        # A token that the tokenizer has normalized has no match near `offset`, and is treated as a word start.
        start = text.find(token, offset, offset + len(token) + 4) if token else -1
        is_continuation = start > 0 and all(regex.match(SPACED_LETTER, char) for char in text[start - 1 : start + 1])
        labels.append(f"·{token}" if is_continuation else token)
        if start >= 0:
            offset = start + len(token)
    return labels
