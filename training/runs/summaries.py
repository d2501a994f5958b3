"""TensorBoard summaries of a run."""

import time
from pathlib import Path

import tensorflow as tf
from tensorboard.plugins.hparams.summary_v2 import hparams
from tensorboard.plugins.image.summary_v2 import image
from tensorboard.plugins.scalar.summary_v2 import scalar
from tensorboard.plugins.text.summary_v2 import text

from training.core.task import Sample, Scores
from zoo.config.recipe import Recipe, flatten_settings
from zoo.plots.figure import AttentionFigure
from zoo.plots.heads import plot_layer

HEAD_PLOT_INTERVAL_SECONDS = 120  # Plotting every head takes seconds, too long for each validation of a short run.


class Summaries:
    def __init__(self, directory: Path, recipe: Recipe) -> None:
        self.writer = tf.summary.create_file_writer(str(directory))
        self.last_step = recipe.steps
        self.last_head_plot_time = time.monotonic()
        with self.writer.as_default():
            hparams(flatten_settings(recipe.model_dump()), trial_id=directory.resolve().parent.name)

    def write_scalars(self, step: int, values: Scores, prefix: str = "") -> None:
        with self.writer.as_default(step):
            for name, value in values.items():
                if isinstance(value, float):
                    scalar(prefix + name, value)

    def write_images(self, step: int, figures: dict[str, AttentionFigure]) -> None:
        with self.writer.as_default(step):
            for name, figure in figures.items():
                image(name, figure.to_array()[None])

    def write_samples(self, step: int, samples: list[Sample]) -> None:
        """Individual heads are plotted only for the first sample."""
        with self.writer.as_default(step):
            text("samples", "\n\n".join(map(_format_code_block, samples)))
        self.write_images(step, {f"attention/{index}": sample.plot() for index, sample in enumerate(samples, start=1)})
        is_due = step == self.last_step or time.monotonic() > self.last_head_plot_time + HEAD_PLOT_INTERVAL_SECONDS
        if samples and is_due:
            for kind, (queries, keys, layers) in samples[0].heads().items():
                for index, weights in enumerate(layers, start=1):
                    figure = plot_layer(f"{kind}, layer {index}".replace("_", " "), queries, keys or [], weights)
                    self.write_images(step, {f"{kind}/layer {index:02}": figure})
            self.last_head_plot_time = time.monotonic()


def _format_code_block(sample: Sample) -> str:
    """TensorBoard renders text as Markdown, in which indented lines are verbatim."""
    lines = {"input": sample.source, "output": sample.output, "reference": sample.reference}
    return "\n".join(f"    {label:10} {' '.join(line.split())}" for label, line in lines.items())
