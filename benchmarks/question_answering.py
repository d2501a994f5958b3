"""The contenders of `make check-pretrained` and `make bench` for extractive question answering.

transformers 5 has no pipeline for this task, so the peer is its tokenizer and model, with the span search written out.
"""

import numpy as np
from contenders import export_and_reload, import_transformers, load_dataset, load_model, measure_seconds, parse_hub_name
from text_families import EDGE_CASES

WINDOW = 384
OVERLAP = 128
MAX_ANSWER_LENGTH = 200
QUESTION_COUNT = 32
FILLER = "The storm closed the harbour for three days, and the ferries stayed in port. " * 40
PAIRS = [
    ("Where is the café?", EDGE_CASES[0]),
    ("Which university is named?", EDGE_CASES[2]),
    ("Who painted the ceiling?", EDGE_CASES[3]),
    ("Who repaired the lighthouse?", f"{FILLER}The lighthouse was repaired by Zoë Okafor in 1984."),
]


def load_transformers_model(name):
    transformers = import_transformers()
    repository, revision = parse_hub_name(name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository, revision=revision)
    return tokenizer, transformers.AutoModelForQuestionAnswering.from_pretrained(repository, revision=revision)


def run_transformers_windows(tokenizer, model, pairs):
    """Yields each window's row and token ids, and the logits [2, T] and offsets [T, 2] of its candidate tokens."""
    import torch

    options = {"max_length": WINDOW, "stride": OVERLAP, "truncation": "only_second", "padding": True}
    questions, contexts = map(list, zip(*pairs, strict=True))
    encoding = tokenizer(
        questions, contexts, return_overflowing_tokens=True, return_offsets_mapping=True, return_tensors="pt", **options
    )
    with torch.inference_mode():
        output = model(**{name: encoding[name] for name in tokenizer.model_input_names})
    logits = torch.stack([output.start_logits, output.end_logits], dim=1).numpy()
    for index, row in enumerate(encoding.overflow_to_sample_mapping.tolist()):
        positions = [0, *(position for position, part in enumerate(encoding.sequence_ids(index)) if part == 1)]
        token_ids = encoding.input_ids[index][encoding.attention_mask[index] == 1].tolist()
        yield row, token_ids, logits[index][:, positions], encoding.offset_mapping[index].numpy()[positions]


def select_answers(pairs, windows):
    """For each pair, the span whose logits most exceed those of its window's start token, or else an empty answer."""
    best = [(0.0, "")] * len(pairs)
    for row, _, logits, offsets in windows:
        starts, ends = offsets[1:].T
        margins = np.add.outer(*logits[:, 1:]) - logits[:, 0].sum()
        margins = np.triu(margins * (ends - starts[:, None] <= MAX_ANSWER_LENGTH))
        first, last = np.unravel_index(margins.argmax(), margins.shape)
        if margins[first, last] > best[row][0]:
            best[row] = (margins[first, last], pairs[row][1][starts[first] : ends[last]])
    return [answer for _, answer in best]


def run_transformers_answerer(name):
    tokenizer, model = load_transformers_model(name)
    windows = list(run_transformers_windows(tokenizer, model.double(), PAIRS))
    _, token_ids, logits, _ = zip(*windows, strict=True)
    yield {"ids": token_ids, "values": np.hstack(logits), "texts": select_answers(PAIRS, windows)}


def run_zoo_answerer(name):
    answerer = load_model(name)
    import tensorflow as tf

    pipeline = answerer.live_pipeline
    windows = pipeline.split_windows(*map(tf.constant, zip(*PAIRS, strict=True)))
    batch = windows.make_batch(tf.range(tf.size(windows.rows)))
    is_candidate = batch.is_context.numpy()
    is_candidate[:, 0] = True
    yield {
        "ids": tf.ragged.boolean_mask(batch.inputs["token_ids"], batch.inputs["padding_mask"]).to_list(),
        "values": pipeline.model(batch.inputs).numpy().swapaxes(0, 1)[:, is_candidate],
        "texts": [result.answer for result in answerer(PAIRS, attention=False)],
    }


def answer_with_zoo(name, directory, int8):
    """Raw text to answers, through an export. First yields the peer's arguments."""
    answerer = load_model(name)
    export = export_and_reload(answerer, directory, int8)
    rows = load_dataset("bert-qa", "squad").get_split("validation")
    pairs = [row[:2] for row in rows[:: len(rows) // QUESTION_COUNT][:QUESTION_COUNT]]
    yield answerer.recipe.pretrained, pairs
    while True:
        yield len(export(pairs, attention=False))


def answer_with_transformers(name, pairs):
    """Runs on the pairs sorted by length, with the fastest batch size."""
    tokenizer, model = load_transformers_model(name)
    pairs = sorted(pairs, key=lambda pair: len("".join(pair)))

    def answer_pairs(batch_size):
        batches = (pairs[start : start + batch_size] for start in range(0, len(pairs), batch_size))
        return sum(len(select_answers(batch, run_transformers_windows(tokenizer, model, batch))) for batch in batches)

    batch_size = min((1, 4, 8), key=lambda size: measure_seconds(answer_pairs, size))
    yield
    while True:
        yield answer_pairs(batch_size)
