"""`make bench`: the zoo's throughput relative to a peer library's. docs/performance.md describes the method."""

import argparse
import json
import pickle
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import numpy as np

from zoo import presets

DIRECTORY = Path(__file__).resolve().parent
PEER_PYTHON = DIRECTORY.parent / ".venv-peers/bin/python"
ROUND_COUNT = 5
TRAINING = {  # recipe, data, steps per round, recipe overrides
    "train-transformer": ("transformer", "multi30k-tok", 12, {}),
    "train-bahdanau": ("bahdanau", "multi30k-tok", 12, {}),
    "train-caption": ("show-attend-tell", "images", 12, {}),
    "train-long": ("transformer", "paragraphs", 8, {}),
    "train-paper": ("transformer-paper", "multi30k-tok", 2, {"batch_tokens": 3125, "vocabulary_size": 10000}),
    "train-bert": ("bert", "wnut17", 3, {"steps": 0}),
    "train-lora": ("bert", "wnut17", 3, {"steps": 0, "lora_rank": 8}),
    "train-t5": ("t5", "multi30k", 2, {"steps": 0}),
}
DECODING = {  # model, sentences per request, sentences per round
    "decode-batch": ("translate-en-de", 1000, 1000),
    "decode-single": ("translate-en-de", 1, 200),
    "decode-t5": ("t5-en-de", 96, 96),
}
INFERENCE = {  # model, zoo contender, peer contender, unit
    "label": ("dslim/bert-base-NER", "tag_with_zoo", "run_transformers_pipeline", "sentences/s"),
    "classify": ("sentiment-en", "classify_with_zoo", "run_transformers_pipeline", "sentences/s"),
    "caption": ("caption-everyday", "caption_with_zoo", "run_transformers_siglip", "images/s"),
    "answer-text": (
        "answer-en",
        "question_answering:answer_with_zoo",
        "question_answering:answer_with_transformers",
        "questions/s",
    ),
    "answer-image": (
        "smolvlm-500m",
        "language_models:answer_with_zoo",
        "language_models:answer_with_transformers",
        "questions/s",
    ),
    "summarize": (
        "summarize-en",
        "summaries:summarize_with_zoo",
        "summaries:summarize_with_transformers",
        "documents/s",
    ),
    "transcribe": (
        "whisper-base",
        "speech:transcribe_with_zoo",
        "speech:transcribe_with_ctranslate2",
        "seconds of audio/s",
    ),
}
INT8_PEERS = {  # The other rows keep their peer, which CTranslate2 runs in int8, and transformers in float32.
    "label": "int8_peers:run_onnx_encoder",
    "classify": "int8_peers:run_onnx_encoder",
    "answer-text": "int8_peers:answer_with_onnx_encoder",
    "summarize": "int8_peers:summarize_with_ctranslate2",
}


@contextmanager
def start_contender(python, contender, *arguments):
    """Starts it in a subprocess, with separate thread pools. Yields its first value, and a function to time a round."""

    def send_request(message):
        pickle.dump(message, process.stdin)
        process.stdin.flush()
        return pickle.load(process.stdout)

    def measure_throughput():
        time.sleep(0.3)  # Wait until the other contender's threads have stopped spinning.
        return send_request(None)

    command = [python, DIRECTORY / "contenders.py"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield send_request((contender, arguments)), measure_throughput


def compare_speeds(measure_zoo, measure_peer, round_count=ROUND_COUNT):
    """Alternates the contenders."""
    rates = np.array([[measure_zoo(), measure_peer()] for _ in range(1 + round_count)])
    zoo_rates, peer_rates = rates[1:].T  # The first round is a warmup.
    ratios = zoo_rates / peer_rates
    return {
        "ours": median(zoo_rates),
        "peer": median(peer_rates),
        "ratio": median(ratios),
        "lowest": min(ratios),
        "highest": max(ratios),
    }


def benchmark_training(recipe, data, steps_per_round, settings, precision):
    arguments = (recipe, data, steps_per_round, ROUND_COUNT + 1, settings | {"precision": precision})
    with (
        start_contender(sys.executable, "train_with_zoo", *arguments) as (peer_arguments, measure_zoo),
        start_contender(PEER_PYTHON, "train_with_torch", *peer_arguments) as (mode, measure_peer),
    ):
        return compare_speeds(measure_zoo, measure_peer) | {"unit": "tokens/s", "peer_mode": mode}


def benchmark_inference(model, zoo_contender, peer_contender, unit, *sizes, int8=False, round_count=ROUND_COUNT):
    with tempfile.TemporaryDirectory() as directory:
        arguments = (model, Path(directory), int8, *sizes)
        with (
            start_contender(sys.executable, zoo_contender, *arguments) as (peer_arguments, measure_zoo),
            start_contender(PEER_PYTHON, peer_contender, *peer_arguments) as (mode, measure_peer),
        ):
            results = compare_speeds(measure_zoo, measure_peer, round_count) | {"unit": unit}
            return results | ({"peer_mode": mode} if mode else {})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    all_names = [*TRAINING, *DECODING, *INFERENCE]
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of: {' '.join(all_names)}")
    parser.add_argument("--model", help="a trained Transformer translator, to decode with")
    parser.add_argument(
        "--precision", default="auto", help="the training precision; float32 also replaces int8 in inference"
    )
    parser.add_argument("--rounds", type=int, default=ROUND_COUNT, help="the number of timed rounds in inference")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if unknown := set(options.names) - set(all_names):
        parser.error(f"no benchmark is named {unknown.pop()}")
    if options.model and not Path(presets.locate_model(options.model)).exists():
        parser.error(f"{options.model} does not exist")
    inference_options = {"int8": options.precision != "float32", "round_count": options.rounds}
    for name in options.names or all_names:
        if name in TRAINING:
            results = benchmark_training(*TRAINING[name], options.precision)
        elif name in DECODING:
            model, *sizes = DECODING[name]
            model = model if name == "decode-t5" else options.model or model
            contenders = ("translate_with_zoo", "translate_with_ctranslate2")
            results = benchmark_inference(model, *contenders, "sentences/s", *sizes, **inference_options)
        else:
            model, zoo_contender, peer, unit = INFERENCE[name]
            peer = INT8_PEERS.get(name, peer) if inference_options["int8"] else peer
            results = benchmark_inference(model, zoo_contender, peer, unit, **inference_options)
        results = {key: value if isinstance(value, str) else round(float(value), 2) for key, value in results.items()}
        text = f"{name:18}" + "  ".join(f"{key} {value}" for key, value in results.items())
        print(json.dumps({"name": name, **results}) if options.json else text, flush=True)


if __name__ == "__main__":
    main()
