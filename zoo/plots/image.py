"""Attention over an image, as in figure 3 of Xu et al. 2015."""

import io
import math

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from zoo.plots.figure import AttentionFigure
from zoo.plots.fonts import get_label_style

MAX_COLUMNS = 6
PANEL_INCHES = 2.0
PANEL_PIXELS = 256
# RGBA, from weight 0 to the maximum. Blue, yellow and red are visible on both dark and bright images.
HEAT_MAP_COLORS = np.array(
    [(30, 80, 255, 0), (0, 190, 255, 95), (255, 235, 0, 135), (255, 130, 0, 155), (255, 0, 0, 165)]
)


def plot_image_attention(image: bytes, tokens: list[str], attention: np.ndarray) -> AttentionFigure:
    """The image, then for each token a heat map of its `attention` [T, H, W] over the image."""
    thumbnail = make_thumbnail(image, PANEL_PIXELS)
    # Reduced saturation and contrast distinguish the image's colors from those of the heat map.
    background = ImageEnhance.Color(thumbnail).enhance(0.35).point(lambda value: 35 + 0.8 * value).convert("RGBA")
    panels = [("", thumbnail)]
    for token, weights in zip(tokens, attention, strict=True):
        panels.append((token, Image.alpha_composite(background, _render_heat_map(weights, thumbnail.size))))

    column_count = min(MAX_COLUMNS, len(panels))
    row_count = math.ceil(len(panels) / column_count)
    height = PANEL_INCHES * min(thumbnail.height / thumbnail.width, 1.5) + 0.45
    figure = AttentionFigure(column_count * PANEL_INCHES, row_count * height)
    style = get_label_style(tokens)
    for index, (token, panel) in enumerate(panels, start=1):
        axes = figure.add_subplot(row_count, column_count, index)
        axes.imshow(panel)
        axes.set_title(token, fontsize=20, **style)
        axes.set_axis_off()
    return figure


def _render_heat_map(weights: np.ndarray, size: tuple[int, int]) -> Image.Image:
    levels = np.asarray(Image.fromarray(weights / (weights.max() or 1)).resize(size, Image.Resampling.BICUBIC))
    color_stops = np.linspace(0, 1, len(HEAT_MAP_COLORS))
    pixels = np.stack([np.interp(levels, color_stops, channel) for channel in HEAT_MAP_COLORS.T], axis=-1)
    return Image.fromarray(pixels.astype(np.uint8))


def make_thumbnail(image: bytes, max_size: int) -> Image.Image:
    """With the EXIF orientation applied and composited on white, like the model's input."""
    thumbnail = ImageOps.exif_transpose(Image.open(io.BytesIO(image)))
    if thumbnail.mode.startswith("I"):  # 16-bit grayscale, which Pillow would clip
        thumbnail = Image.fromarray((np.asarray(thumbnail) >> 8).astype(np.uint8))
    thumbnail = ImageOps.contain(thumbnail.convert("RGBA"), (max_size, max_size))
    return Image.alpha_composite(Image.new("RGBA", thumbnail.size, "white"), thumbnail).convert("RGB")
