"""A text with its words shaded by attention, as in figure 2 of Lin et al. 2017."""

from typing import Any

import numpy as np
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from zoo.plots.figure import AttentionFigure
from zoo.plots.fonts import get_label_style

# In points.
FONT_SIZE = 13
LINE_HEIGHT = 26
WORD_GAP = 9
TEXT_WIDTH = 340
MARGIN = 14

MAX_WORDS = 600
MAX_WORD_LENGTH = 60  # in characters


def plot_shaded_text(title: str, words: list[str], attention: np.ndarray, break_index: int = 0) -> AttentionFigure:
    """The word with the largest weight is darkest. A new line starts at the word `break_index`."""
    start = 0
    if len(words) > MAX_WORDS:
        start = int(np.clip(np.argmax(attention) - MAX_WORDS // 2, 0, len(words) - MAX_WORDS))
        title += f"   words {start + 1:,} to {start + MAX_WORDS:,} of {len(words):,}"
    labels = [word[:MAX_WORD_LENGTH] for word in words[start : start + MAX_WORDS]]
    style = get_label_style([title, *labels])
    positions = _lay_out_words(labels, FontProperties(style["fontfamily"], size=FONT_SIZE), break_index - start)
    last_line = positions[-1][1] if positions else 1
    width = TEXT_WIDTH + 2 * MARGIN
    height = LINE_HEIGHT * (last_line + 1) + MARGIN
    figure = AttentionFigure(width / 72, height / 72)

    def draw_text(text: str, x: float, line: int, **options: Any) -> None:
        y = 1 - LINE_HEIGHT * (line + 1) / height
        figure.text((MARGIN + x) / width, y, text, size=FONT_SIZE, **style, **options)

    draw_text(title, 0, 0, weight="bold")
    for index, (label, (x, line)) in enumerate(zip(labels, positions, strict=True), start):
        alpha = float(attention[index] / (attention.max() or 1))
        box = {"facecolor": "darkorange", "alpha": alpha, "linewidth": 0, "boxstyle": "round,pad=0.2"}
        draw_text(label, x, line, bbox=box)
    return figure


def _lay_out_words(words: list[str], font: FontProperties, break_index: int) -> list[tuple[float, int]]:
    """Each word's x offset in points and its line number. Line 0 is the title."""
    positions = []
    x = 0.0
    line = 1
    for index, word in enumerate(words):
        width, _, _ = text_to_path.get_text_width_height_descent(word, font, ismath=False)
        if x and (x + width > TEXT_WIDTH or index == break_index):
            x = 0.0
            line += 1
        positions.append((x, line))
        x += width + WORD_GAP
    return positions
