"""Attention over a spectrogram, as in figure 3 of Chorowski et al. 2015."""

import io
import math

import numpy as np
from PIL import Image

from zoo.plots.alignment import MAX_LABELS
from zoo.plots.figure import AttentionFigure, compute_label_stride, draw_weights
from zoo.plots.fonts import get_label_style
from zoo.plots.page import IMAGE_SIZE, AttentionMap, AttentionView

MAX_COLUMNS = 120  # on the page


def plot_audio_attention(
    spectrogram: np.ndarray, words: list[str], attention: np.ndarray, start: float, end: float
) -> AttentionFigure:
    """`spectrogram` [F, bands] above `attention` [words, S], from `start` to `end` seconds. Rows are scaled to 1."""
    attention_inches = 0.3 + 0.22 * min(len(words), MAX_LABELS)
    figure = AttentionFigure(min(5 + 0.8 * (end - start), 18), 2.4 + attention_inches)
    spectrogram_axes, attention_axes = figure.subplots(2, sharex=True, height_ratios=(1.6, attention_inches))
    spectrogram_axes.imshow(spectrogram.T, cmap="gray_r", origin="lower", aspect="auto", extent=(start, end, 0, 1))
    spectrogram_axes.set(yticks=[], ylabel="mel bands")
    if words:
        scaled_weights = attention / attention.max(axis=1, keepdims=True).clip(1e-12)
        draw_weights(attention_axes, scaled_weights, extent=(start, end, len(words), 0))
    stride = compute_label_stride(len(words), MAX_LABELS)
    labels = [word[:30] for word in words[::stride]]
    attention_axes.set_yticks(np.arange(0, len(words), stride) + 0.5, labels, fontsize=12, **get_label_style(words))
    attention_axes.tick_params(axis="y", length=0)
    attention_axes.set_xlabel("seconds")
    return figure


def make_audio_view(
    spectrogram: np.ndarray, words: list[str], attention: np.ndarray, start: float, end: float
) -> AttentionView:
    """The view for the HTML page, in which the spectrogram is an image with a grid of one row."""
    intensities = (spectrogram.max() - spectrogram.T[::-1]) / (np.ptp(spectrogram) or 1)
    image = Image.fromarray(np.uint8(255 * intensities)).resize((IMAGE_SIZE, IMAGE_SIZE // 3))
    file = io.BytesIO()
    image.save(file, "PNG")
    column_starts = np.arange(0, attention.shape[1], math.ceil(attention.shape[1] / MAX_COLUMNS))
    times = [f"{start + (end - start) * frame / attention.shape[1]:.2f} s" for frame in column_starts]
    weights = np.add.reduceat(attention, column_starts, axis=1)[None, None, :, None]
    return AttentionView("", {"attention": AttentionMap(words, None, weights)}, file.getvalue(), cell_labels=times)
