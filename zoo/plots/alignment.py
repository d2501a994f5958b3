"""Attention between two texts, as in figure 3 of Bahdanau et al. 2015."""

import numpy as np

from zoo.plots.figure import AttentionFigure, compute_label_stride, draw_weights
from zoo.plots.fonts import get_label_style

CELL_INCHES = 0.3
MAX_LABELS = 80  # on one axis; a longer text is labelled with a stride


def plot_alignment(source_tokens: list[str], tokens: list[str], attention: np.ndarray) -> AttentionFigure:
    """`attention` [T, S] with a row for each output token and a column for each source token. Bright is 1."""
    figure = AttentionFigure(_compute_inches(source_tokens, tokens), _compute_inches(tokens, source_tokens))
    axes = figure.add_subplot()
    if attention.size:
        draw_weights(axes, attention)
    style = get_label_style(source_tokens + tokens)
    for axis, labels, rotation in ((axes.xaxis, source_tokens, 90), (axes.yaxis, tokens, 0)):
        stride = compute_label_stride(len(labels), MAX_LABELS)
        axis.set_ticks(range(0, len(labels), stride), labels[::stride], rotation=rotation, fontsize=12, **style)
    axes.xaxis.tick_top()
    axes.tick_params(length=0)
    return figure


def _compute_inches(labels: list[str], other_labels: list[str]) -> float:
    """The figure's size along the axis of `labels`, including the margin for the other axis's labels."""
    margin = 1 + 0.1 * min(max(map(len, other_labels), default=0), 60)
    return max(margin, 2) + CELL_INCHES * min(len(labels), MAX_LABELS)
