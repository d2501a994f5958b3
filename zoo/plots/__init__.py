"""Attention plots. The three public functions plot any model's weights for one example."""

import reprlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from zoo.common.errors import InputError
from zoo.plots.alignment import plot_alignment
from zoo.plots.figure import AttentionFigure
from zoo.plots.heads import plot_heads
from zoo.plots.image import plot_image_attention
from zoo.plots.page import AttentionMap, AttentionView, render_page
from zoo.preprocessing.image_files import ImageSource, read_image

__all__ = ["attention_page", "plot_photo", "plot_text"]
Labels = Sequence[Any] | None


def plot_text(weights: Any, tokens: Sequence[Any], queries: Labels = None) -> AttentionFigure:
    """Weights over `tokens`, as a matplotlib figure.

    Args:
        weights: [S], [T, S], [heads, T, S] or [layers, heads, T, S]. Positions past the labels are treated as padding.
        queries: the labels of the T rows. The default is `tokens` if T equals S, and otherwise the row numbers.
    """
    query_labels, _, maps = _make_text_map(weights, tokens, queries)
    key_labels = _convert_labels(tokens)
    if maps.shape[:2] == (1, 1):
        return plot_alignment(key_labels, query_labels, maps[0, 0])
    return plot_heads("", query_labels, key_labels, maps)


def plot_photo(weights: Any, photo: ImageSource, words: Labels = None) -> AttentionFigure:
    """Heat maps over the image `photo`, which is a path, encoded bytes, a PIL image or an array.

    Args:
        weights: [H, W]; or with `words`, [T, H, W] or [T, cells] for a square grid.
    """
    words, _, maps = _make_image_map(weights, words)
    return plot_image_attention(read_image(photo), words, maps[0, 0])


def attention_page(
    weights: Any, tokens: Labels = None, queries: Labels = None, photo: ImageSource | None = None
) -> str:
    """The weights as a self-contained HTML page. Pass either `tokens` or `photo` as the attention's keys."""
    if (tokens is None) == (photo is None):
        raise InputError("Pass exactly one of `tokens` and `photo`.")
    attention = _make_image_map(weights, queries) if tokens is None else _make_text_map(weights, tokens, queries)
    image = None if photo is None else read_image(photo)
    return render_page([AttentionView("", {"attention": attention}, image)])


def _make_text_map(weights: Any, tokens: Sequence[Any], queries: Labels) -> AttentionMap:
    maps = np.array(weights, "float32", ndmin=4)
    query_count, key_count = maps.shape[-2:]
    key_labels = _convert_labels(tokens)
    if queries is not None:
        query_labels = _convert_labels(queries)
    elif query_count == key_count:
        query_labels = key_labels
    else:
        query_labels = _make_default_labels(query_count)
    if maps.ndim > 4 or len(key_labels) > key_count or len(query_labels) > query_count:
        raise InputError(
            f"Weights of shape {np.shape(weights)} do not match {len(query_labels)} queries and "
            f"{len(key_labels)} tokens. Pass the weights of one example, with the tokens on the last axis."
        )
    return AttentionMap(query_labels, key_labels, maps[..., : len(query_labels), : len(key_labels)])


def _make_image_map(weights: Any, words: Labels) -> AttentionMap:
    maps = np.asarray(weights, "float32")
    grid_size = round(maps.shape[-1] ** 0.5)
    if maps.ndim == (1 if words is None else 2) and grid_size**2 == maps.shape[-1]:
        maps = maps.reshape(-1, grid_size, grid_size)
    maps = np.array(maps, ndmin=3)
    query_labels = _make_default_labels(len(maps)) if words is None else _convert_labels(words)
    if maps.ndim > 3 or len(query_labels) > len(maps):
        raise InputError(
            f"Weights of shape {np.shape(weights)} do not match {len(query_labels)} words. "
            "Pass one grid for each word: [words, height, width], or [words, cells] for a square grid."
        )
    return AttentionMap(query_labels, None, maps[None, None, : len(query_labels)])


def _convert_labels(labels: Sequence[Any]) -> list[str]:
    if isinstance(labels, str):
        raise InputError(f"Labels must be a list, not the string {reprlib.repr(labels)}. Split it into tokens.")
    return [label.decode() if isinstance(label, bytes) else str(label) for label in np.asarray(labels, object)]


def _make_default_labels(count: int) -> list[str]:
    return [str(index + 1) for index in range(count)] if count > 1 else ["attention"]
