"""Plot translators' test BLEU against the length of the source, as in figure 2 of Bahdanau et al. 2015.

usage: python benchmarks/bleu_by_length.py DATA FILE.png MODEL...
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import zoo
from training.engine.hardware import start_tensorflow

BINS = {"1-9": (1, 9), "10-12": (10, 12), "13-15": (13, 15), "16-19": (16, 19), "20+": (20, np.inf)}


def main(data: str, output_file: str, *models: str) -> None:
    start_tensorflow()
    from training.core.registry import read_dataset
    from training.tasks.translate.metrics import compute_translation_scores

    translators = {Path(model).name.removesuffix(f"-{data}"): zoo.load(model) for model in models}
    references = read_dataset(next(iter(translators.values())).recipe, data).get_references("test")
    groups = [[source for source in references if low <= len(source.split()) <= high] for low, high in BINS.values()]
    labels = [f"{name}\n({len(group)})" for name, group in zip(BINS, groups, strict=True)]

    figure = Figure(figsize=(6.4, 4), layout="constrained")
    axes = figure.add_subplot(xlabel="words in the source (sentences)", ylabel="BLEU")
    for name, translator in translators.items():
        outputs = [[row["translation"] for row in translator.best(group)] for group in groups]
        bleu = [
            compute_translation_scores(output, [references[source] for source in group])["bleu"]
            for output, group in zip(outputs, groups, strict=True)
        ]
        print(name, *(f"{score:.1f}" for score in bleu))
        axes.plot(labels, bleu, marker="o", label=name)
    axes.set_ylim(bottom=0)
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(output_file)


if __name__ == "__main__":
    main(*sys.argv[1:])
