"""Generated tunes, whose transcript is the sequence of their note names. The task requires monotonic attention."""

from pathlib import Path

import numpy as np

from zoo.preprocessing.audio_files import encode_wav
from zoo.preprocessing.limits import SAMPLE_RATE

NOTES = {"do": 0, "re": 2, "mi": 4, "fa": 5, "sol": 7, "la": 9, "ti": 11}  # in semitones above 523 Hz
SPLIT_SIZES = {"train": 400, "validation": 40, "test": 40}


def make_tune(rng: np.random.Generator) -> tuple[np.ndarray, str]:
    names = rng.choice(list(NOTES), rng.integers(2, 7))
    segments = [_make_silence(rng)]
    for name in names:
        time = np.arange(rng.integers(SAMPLE_RATE // 8, SAMPLE_RATE // 4)) / SAMPLE_RATE
        phase = 2 * np.pi * 523 * 2 ** (NOTES[name] / 12) * time
        overtones = sum(rng.uniform(0.3, 1) / harmonic * np.sin(harmonic * phase) for harmonic in range(1, 5))
        segments += [rng.uniform(0.1, 0.4) * overtones * np.hanning(len(time)) ** 0.25, _make_silence(rng)]
    samples = np.concatenate(segments)
    return samples + rng.normal(0, 0.002, len(samples)), " ".join(names)


def write_tunes(directory: Path) -> None:
    rng = np.random.default_rng(0)
    rows = ["file,text,split"]
    for split, size in SPLIT_SIZES.items():
        for index in range(size):
            samples, text = make_tune(rng)
            (directory / f"{split}-{index}.wav").write_bytes(encode_wav(samples))
            rows.append(f"{split}-{index}.wav,{text},{split}")
    (directory / "transcripts.csv").write_text("\n".join(rows), encoding="utf-8")


def _make_silence(rng: np.random.Generator) -> np.ndarray:
    return np.zeros(rng.integers(SAMPLE_RATE // 25, SAMPLE_RATE // 8))
