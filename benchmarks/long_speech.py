"""Error rates on AN4's utterances, single and concatenated in groups of five (Chorowski et al. 2015, section 4.2).

python benchmarks/long_speech.py SPLIT RUN...
"""

import sys

import numpy as np
from speech import concatenate_recordings, read_an4

from training.engine.hardware import start_tensorflow

GROUP_SIZE = 5


def find_teacher_forced_errors(pipeline, samples, text):
    """For each token, whether the prediction is incorrect given the reference tokens before it."""
    source = pipeline.extract_features(samples)[None]
    target = pipeline.tokenizer.encode_to_padded_ids([text])
    return (pipeline.model({"source": source, "target": target}).numpy().argmax(-1) != target.numpy())[0]


def main(split, *runs):
    start_tensorflow(small_ops=True)
    import zoo
    from training.tasks.transcribe.metrics import compute_error_rates
    from zoo.common.batching import iterate_batches

    rows = sorted(read_an4(split), key=lambda row: (row.audio.parent, row.digest))  # Most groups then have one speaker.
    for run in runs:
        without_ctc = zoo.load(run, window=60, ctc_weight=0)
        with_ctc = zoo.load(run, window=60)
        for size in (1, GROUP_SIZE):
            groups = list(iterate_batches(rows, size))
            waveforms = list(map(concatenate_recordings, groups))
            texts = [" ".join(row.text for row in group) for group in groups]
            pairs = zip(waveforms, texts, strict=True)
            errors = np.concatenate([find_teacher_forced_errors(without_ctc.live_pipeline, *pair) for pair in pairs])
            rates = [100 * errors.mean()]
            for transcriber in (without_ctc, with_ctc):
                results = transcriber.stream_results(((waveform, 16000) for waveform in waveforms), timed=False)
                rates.append(compute_error_rates([result.text for result in results], texts)["cer"])
            score_name = with_ctc.recipe.model["score"]
            print("| {} | {} | {:.1f} | {:.1f} | {:.1f} |".format(score_name, size, *rates), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
