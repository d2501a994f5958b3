"""DeepAtt's sublayers, trained for the same number of steps and scored on the validation split.

python benchmarks/compare.py [ROW...]
"""

import sys
import time

from trial import Trial

SUBLAYERS = {
    "convolutional": {},
    "convolutional, by AdamW": {"optimizer": "adamw"},
    "feed-forward": {"sublayer": "feed_forward"},
    "recurrent": {"sublayer": "recurrent"},
}


def main(*names):
    for name in names or SUBLAYERS:
        trial = Trial("deep-att", "propbank-ewt", steps=600, precision="float32", **SUBLAYERS[name])
        start_time = time.monotonic()
        for _ in trial.steps:
            pass
        minutes = (time.monotonic() - start_time) / 60
        score = trial.task.compute_scores(trial.predictor, "validation")[trial.task.key_metric.removeprefix("-")]
        print(f"| {name} | {score:.1f} | {trial.model.count_params():,} | {minutes:.1f} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
