"""The peers of the int8 rows of `make bench` whose float32 peer is the transformers library."""

import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from itertools import batched, chain, groupby, product
from pathlib import Path
from types import SimpleNamespace

from contenders import import_transformers, list_ctranslate2_options, measure_seconds, parse_hub_name
from question_answering import run_transformers_windows, select_answers

MODEL_CLASSES = {
    "text-classification": "AutoModelForSequenceClassification",
    "ner": "AutoModelForTokenClassification",
    "question-answering": "AutoModelForQuestionAnswering",
}


def export_encoder(task, name, directory):
    """PyTorch's ONNX export, fused by ONNX Runtime's optimizer for Transformers, with dynamic int8 quantization."""
    import torch
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.transformers.optimizer import optimize_model

    transformers = import_transformers()
    repository, revision = parse_hub_name(name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository, revision=revision)
    model_class = getattr(transformers, MODEL_CLASSES[task])
    model = model_class.from_pretrained(repository, revision=revision, attn_implementation="eager")

    class Encoder(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, input_ids, attention_mask):
            return self.model(input_ids=input_ids, attention_mask=attention_mask).to_tuple()

    names = ["input_ids", "attention_mask"]
    example = tokenizer(["A dog runs.", "Yes"], padding=True, return_tensors="pt")
    float_path, int8_path = directory / "float32.onnx", directory / "int8.onnx"
    options = {"input_names": names, "dynamic_axes": {name: {0: "batch", 1: "length"} for name in names}}
    torch.onnx.export(Encoder().eval(), tuple(map(example.get, names)), float_path, dynamo=False, **options)
    config = model.config
    optimize_model(str(float_path), "bert", config.num_attention_heads, config.hidden_size).save_model_to_file(
        str(float_path)
    )
    quantize_dynamic(float_path, int8_path, extra_options={"DefaultTensorType": 1})
    return tokenizer, config, int8_path


def run_onnx_encoder(task, name, texts):
    """Runs on the texts sorted by length, with the fastest batch size and thread configuration."""
    import onnxruntime
    import torch

    sessions = {}
    with tempfile.TemporaryDirectory() as directory:
        tokenizer, config, path = export_encoder(task, name, Path(directory))
        for worker_count in {1, os.cpu_count()}:
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = os.cpu_count() // worker_count
            sessions[worker_count] = onnxruntime.InferenceSession(path, options)

    def run_session(session, inputs):
        return session.run(None, {argument.name: inputs[argument.name].numpy() for argument in session.get_inputs()})

    def predict_batch(session, batch):
        if task == "question-answering":

            def run_model(**inputs):
                start_logits, end_logits = map(torch.from_numpy, run_session(session, inputs))
                return SimpleNamespace(start_logits=start_logits, end_logits=end_logits)

            return select_answers(batch, run_transformers_windows(tokenizer, run_model, batch))
        [logits] = run_session(session, tokenizer(list(batch), padding=True, return_tensors="pt"))
        if task == "ner":
            return [[config.id2label[tag] for tag, _ in groupby(row)] for row in logits.argmax(-1)]
        return [config.id2label[label] for label in logits.argmax(-1)]

    def predict_texts(worker_count, batch_size):
        batches = batched(sorted(texts, key=lambda text: len("".join(text))), batch_size, strict=False)
        with ThreadPoolExecutor(worker_count) as pool:
            return len(list(chain(*pool.map(lambda batch: predict_batch(sessions[worker_count], batch), batches))))

    batch_sizes = (1, 4) if task == "question-answering" else (4, 8, 32)
    fastest = min(product(sessions, batch_sizes), key=lambda mode: measure_seconds(predict_texts, *mode))
    yield f"{fastest[0]} workers, batches of {fastest[1]}"
    while True:
        yield predict_texts(*fastest)


def answer_with_onnx_encoder(name, pairs):
    yield from run_onnx_encoder("question-answering", name, pairs)


def summarize_with_ctranslate2(name, documents):
    """Uses the checkpoint's search settings, and the fastest thread configuration."""
    import ctranslate2

    transformers = import_transformers()
    repository, revision = parse_hub_name(name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository, revision=revision)
    config = transformers.GenerationConfig.from_pretrained(repository, revision=revision)
    with tempfile.TemporaryDirectory() as directory:
        converter = ctranslate2.converters.TransformersConverter(repository, revision=revision)
        path = converter.convert(f"{directory}/peer", quantization="int8")
        translators = [ctranslate2.Translator(path, **options) for options in list_ctranslate2_options(int8=True)]

    def summarize_documents(translator):
        results = translator.translate_batch(
            [tokenizer.convert_ids_to_tokens(tokenizer.encode(text, truncation=True)) for text in documents],
            max_batch_size=len(documents) // translator.num_translators,
            beam_size=config.num_beams,
            length_penalty=config.length_penalty,
            no_repeat_ngram_size=config.no_repeat_ngram_size,
            min_decoding_length=config.min_length,
            max_decoding_length=config.max_length,
        )
        return [tokenizer.convert_tokens_to_string(result.hypotheses[0]) for result in results]

    translator = min(translators, key=lambda candidate: measure_seconds(summarize_documents, candidate))
    yield f"{translator.num_translators} workers"
    while True:
        yield len(summarize_documents(translator))
