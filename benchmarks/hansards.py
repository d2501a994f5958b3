"""Preprocesses Hansard training pairs to match the sentences that have gold word alignments.

python benchmarks/hansards.py PAIRS.tsv.gz > hansards.tsv
"""

import gzip
import re
import sys
from itertools import cycle, islice

# A pair has about 10 words and a gold pair up to 30. Attention needs concatenated pairs to learn that length.
GROUP_SIZES = (1, 2, 3)
CONTRACTIONS = {"du": "de le", "des": "de les", "au": "a le", "aux": "a les"}


def tokenize_sentence(sentence):
    sentence = re.sub(r"^(?!Mr\.).", lambda match: match[0].lower(), sentence.strip())
    return " ".join(re.sub(r'[,;:!?()"-]|\.$', r" \g<0> ", sentence).split())


def expand_contractions(french):
    """l'ordre du jour -> le ordre de le jour"""
    return " ".join(CONTRACTIONS.get(word, word) for word in re.sub(r"\b([cdjlmnst]|qu)'", r"\1e ", french).split())


def main(file):
    with gzip.open(file, "rt", encoding="utf-8") as lines:
        for count in cycle(GROUP_SIZES):
            if not (pairs := [map(tokenize_sentence, line.split("\t")) for line in islice(lines, count)]):
                break
            english, french = map(" ".join, zip(*pairs, strict=True))
            print(english, expand_contractions(french), sep="\t")


if __name__ == "__main__":
    main(*sys.argv[1:])
