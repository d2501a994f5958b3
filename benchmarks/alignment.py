"""The alignment error rate (Och and Ney 2000) of translators' attention, against gold word alignments.

python benchmarks/alignment.py PAIRS GOLD MODEL...

A MODEL is a translator's run directory, or hf://NAME for an encoder.

PAIRS has `source ||| target` lines. GOLD has their 1-based alignments: `i-j` is sure, and `ipj` is possible.
"""

import re
import sys
import unicodedata
from itertools import product
from pathlib import Path

from training.engine.hardware import start_tensorflow

TUNING_COUNT = 47  # The first sentences select the layer and the shift, and the rest are the test set.


def compute_alignment_error_rate(predicted, gold_lines):
    """1 - (|A & S| + |A & P|) / (|A| + |S|), for predicted alignments A, sure alignments S and possible ones P."""
    match_count = 0
    total = 0
    for alignments, line in zip(predicted, gold_lines, strict=True):
        kinds = {(int(i) - 1, int(j) - 1): kind for i, kind, j in re.findall(r"(\d+)([-p])(\d+)", line)}
        sure = {alignment for alignment, kind in kinds.items() if kind == "-"}
        match_count += len(set(alignments) & sure) + len(set(alignments) & set(kinds))
        total += len(alignments) + len(sure)
    return 1 - match_count / total


def strip_accents(text):
    """The Hansards training data has no accents."""
    return "".join(letter for letter in unicodedata.normalize("NFD", text) if not unicodedata.combining(letter))


def parse_pair(line):
    return tuple(side.split() for side in line.split("|||"))


def select_aligner(translator, pairs, gold_lines):
    """The aligner whose layer and shift give the lowest error rate on `pairs`."""
    from zoo.tasks.translate.attention_aligner import AttentionAligner

    layers = [None, *range(1, AttentionAligner(translator).layers + 1)]
    aligners = [AttentionAligner(translator, layer, shift) for layer, shift in product(layers, (False, True))]
    return min(aligners, key=lambda aligner: compute_alignment_error_rate(aligner(pairs), gold_lines))


def main(pairs_file, gold_file, *runs):
    start_tensorflow()
    import zoo
    from zoo.tasks.translate.word_aligner import WordAligner

    lines = Path(pairs_file).read_text(encoding="utf-8").splitlines()
    gold_lines = Path(gold_file).read_text(encoding="utf-8").splitlines()
    pairs = [parse_pair(strip_accents(line)) for line in lines]
    tuning = slice(TUNING_COUNT)
    test = slice(TUNING_COUNT, None)
    diagonal = [[(int((j + 0.5) * len(s) / len(t)), j) for j in range(len(t))] for s, t in pairs[test]]
    print(f"| the diagonal | | | {compute_alignment_error_rate(diagonal, gold_lines[test]):.3f} |")
    for run in runs:
        if run.startswith("hf://"):  # The encoder was trained with accents, and uses the settings of its paper.
            aligner = WordAligner(run)
            predicted = aligner(list(map(parse_pair, lines)))
        else:
            aligner = select_aligner(zoo.load(run), pairs[tuning], gold_lines[tuning])
            predicted = aligner(pairs)
        rates = (compute_alignment_error_rate(predicted[split], gold_lines[split]) for split in (tuning, test))
        print("| {} | {} | {} | {:.3f} | {:.3f} |".format(run, aligner.layer, getattr(aligner, "shift", ""), *rates))


if __name__ == "__main__":
    main(*sys.argv[1:])
