"""How often CTranslate2's greedy translation of the test split matches the zoo's, as an independent check.

python benchmarks/agreement.py RUN
"""

import sys
import tempfile
from pathlib import Path

from contenders import read_test_sources

import zoo
from training.engine.hardware import start_tensorflow


def main(run):
    start_tensorflow(small_ops=True)
    import ctranslate2

    from zoo.tasks.translate.ctranslate2_export import export_ctranslate2

    translator = zoo.load(run, beam=1)
    processor = translator.live_pipeline.tokenizer.processor
    sources = read_test_sources(translator)
    with tempfile.TemporaryDirectory() as temporary_directory:
        peer = ctranslate2.Translator(str(export_ctranslate2(translator, Path(temporary_directory))))
    peer_results = peer.translate_batch(processor.encode(sources, out_type=str), beam_size=1, max_batch_size=32)
    pairs = zip(translator.best(sources), peer_results, strict=True)
    match_count = sum(row["translation"] == processor.decode(result.hypotheses[0]) for row, result in pairs)
    print(f"{match_count:,} of {len(sources):,} translations are the same")


if __name__ == "__main__":
    main(*sys.argv[1:])
