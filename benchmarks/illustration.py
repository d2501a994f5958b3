"""Plots the weights of each attention layer for the same scores, for docs/attention.md.

python benchmarks/illustration.py docs/attention.png
"""

import sys

import numpy as np

from zoo.attention import DotAttention, HardAttention, LocalMAttention, LocalPAttention
from zoo.plots.figure import AttentionFigure

SCORES = np.array([-1, 0, 1.2, 2.5, 0.5, -0.5, 0.4, 1.8, -1], "float32")


def main(file):
    # With one-hot values, the context equals the attention weights.
    query = SCORES[None, None]
    values = np.eye(len(SCORES), dtype="float32")[None]
    local_p = LocalPAttention(DotAttention(), window=3, scale=0.0)  # scale=0 centers the window.
    panels = {
        "the scores": query,
        "softmax": DotAttention()(query, values).context,
        "smooth": DotAttention("smooth")(query, values).context,
        "local-m at 6, window 2": LocalMAttention(DotAttention(), 2)(query, values, position=np.array([[6]])).context,
        "local-p at 4.5, window 3": local_p(query, values).context,
        "hard: one draw": HardAttention(DotAttention(), seed=1)(query, values, sample=True).context,
    }
    figure = AttentionFigure(9, 4.4)
    for axes, (title, heights) in zip(figure.subplots(2, 3).flat, panels.items(), strict=True):
        is_input = heights is query
        axes.bar(range(len(SCORES)), np.ravel(heights), color="grey" if is_input else "darkorange")
        axes.set(title=title, xticks=range(len(SCORES)), ylim=None if is_input else (0, 1))
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("source position", fontsize=10)
    figure.savefig(file)


if __name__ == "__main__":
    main(*sys.argv[1:])
