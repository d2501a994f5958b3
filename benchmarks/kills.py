"""Checks that `zoo train`, killed at random times and restarted, ends with the weights of an uninterrupted run.

python benchmarks/kills.py [KILLS]
"""

import json
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import h5py

STEPS = 400
# With dropout, averaging, and checkpoints so frequent that some kills interrupt a write.
SETTINGS = ["checkpoint_steps=5", "validate_steps=200", "average_checkpoints=3"]
COMMAND = [Path(sys.executable).with_name("zoo"), "train", "deep-att", f"--steps={STEPS}", "--out=run"]


def run_training(directory, timeout=None):
    """Whether the command finished before SIGKILL was sent at `timeout` seconds."""
    command = [*COMMAND, *(f"--set={setting}" for setting in SETTINGS)]
    try:
        result = subprocess.run(command, cwd=directory, timeout=timeout, capture_output=True, text=True, check=False)
    except subprocess.TimeoutExpired:
        return False
    if result.returncode:
        sys.exit(result.stderr)
    return True


def read_metrics(directory):
    file = directory / "run/metrics.json"
    return json.loads(file.read_text()) if file.exists() else {"step": 0}


def read_results(directory):
    """All the scores, and every array of every checkpoint including the optimizer's."""
    arrays = {}
    for path in (directory / "run/checkpoints").glob("step-*"):
        with h5py.File(path) as file:
            names = []
            file.visit(names.append)
            datasets = [name for name in names if isinstance(file[name], h5py.Dataset)]
            arrays |= {(path.name, name): file[name][()].tobytes() for name in datasets}
    return {**read_metrics(directory), "training_seconds": None}, arrays


def detect_phase(directory):
    if any(directory.glob("**/.partial-*")):
        return "inside a write"
    step = read_metrics(directory)["step"]
    return {0: "before the first checkpoint", STEPS: "after the last step"}.get(step, "in training")


def main(root, kill_count):
    rng = random.Random(0)
    phases = Counter()
    matches = []
    reference_directory = Path(tempfile.mkdtemp(dir=root))
    start_time = time.monotonic()
    run_training(reference_directory)
    duration = time.monotonic() - start_time
    expected = read_results(reference_directory)
    while phases.total() < kill_count:
        directory = Path(tempfile.mkdtemp(dir=root))
        while not run_training(directory, rng.uniform(0, duration) if phases.total() < kill_count else None):
            phases[detect_phase(directory)] += 1
        matches.append(read_results(directory) == expected)
    print(f"{kill_count} kills: {', '.join(f'{count} {name}' for name, count in phases.most_common())}")
    print(f"{sum(matches)} of {len(matches)} runs ended with the uninterrupted run's weights and scores, bit for bit")
    return all(matches)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        sys.exit(not main(temporary_directory, int(sys.argv[1]) if sys.argv[1:] else 20))
