import io
import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure


def compute_label_stride(label_count: int, max_labels: int) -> int:
    """The smallest stride that selects at most `max_labels` of an axis's labels."""
    return math.ceil(label_count / max_labels) or 1


def draw_weights(axes: Axes, weights: np.ndarray, **options: Any) -> None:
    """Draws a matrix of values from 0 (dark) to 1 (bright). `options` are passed to `imshow`."""
    axes.imshow(weights, cmap="magma", vmin=0, vmax=1, aspect="auto", interpolation="nearest", **options)


class AttentionFigure(Figure):
    """A figure that a notebook can display without registering it with pyplot."""

    def __init__(self, width: float, height: float) -> None:
        super().__init__(figsize=(width, height), layout="constrained")

    def to_array(self) -> np.ndarray:
        """[H, W, 3] in uint8."""
        canvas = FigureCanvasAgg(self)
        canvas.draw()
        return np.asarray(canvas.buffer_rgba())[..., :3]

    def _repr_png_(self) -> bytes:
        file = io.BytesIO()
        self.savefig(file, format="png")
        return file.getvalue()
