"""The implementations that the benchmarks compare, as generators that each run in a subprocess.

Each yields once after its setup, and then runs one round at each resumption and yields the number of items processed.
Imports are lazy, so that a process loads only one framework.
"""

import io
import os
import pickle
import pkgutil
import sys
import time
import timeit
from functools import partial
from itertools import chain, islice
from pathlib import Path

IMAGE_COUNT = 500
SENTENCE_COUNT = 256
BEAM_SIZE = 5


def load_dataset(recipe_name, data):
    from training.core.registry import read_dataset
    from training.recipes import load_data_recipe

    return read_dataset(load_data_recipe(recipe_name, {}), data)


def read_captioned_images():
    examples = load_dataset("show-attend-tell", "flickr8k").images[:IMAGE_COUNT]
    return [(example.image, example.captions) for example in examples]


def make_paragraphs():
    """Multi30k's pairs, concatenated in groups of ten."""
    corpus = load_dataset("transformer", "multi30k-tok")
    groups = (map(corpus.__getitem__, indices) for indices in corpus.get_indices("train").reshape(-1, 10))
    return [tuple(map(" ".join, zip(*pairs, strict=True))) for pairs in groups]


def read_test_sources(translator):
    """The source texts of the test split of the translator's training data."""
    from training.core.registry import read_dataset

    return list(read_dataset(translator.recipe, translator.data_record["source"]).get_references("test"))


def load_model(name, small_ops=False, **settings):
    from training.engine.hardware import start_tensorflow

    start_tensorflow(small_ops)
    import zoo

    return zoo.load(name, **settings)


def export_and_reload(predictor, directory, int8=False):
    """The predictor's SavedModel, or its int8 ONNX export."""
    import zoo
    from zoo.runtimes.onnx.export import export_onnx
    from zoo.runtimes.saved_model import export_saved_model

    return zoo.load(export_onnx(predictor, directory, int8) if int8 else export_saved_model(predictor, directory))


def list_ctranslate2_options(int8):
    """The candidates for a model's `compute_type` and threads."""
    core_count = os.cpu_count()
    return [
        {"compute_type": "int8" if int8 else "float32", "inter_threads": inter, "intra_threads": intra}
        for inter, intra in {(1, core_count), (core_count, 1)}
    ]


def parse_hub_name(name):
    """`[hf://]repository[@revision]` -> the repository, and the revision or None."""
    repository, _, revision = name.removeprefix("hf://").partition("@")
    return repository, revision or None


def import_transformers():
    """Imports it without progress bars, or warnings such as the list of a checkpoint's unused weights."""
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


def measure_seconds(function, *arguments, repeat=1, **options):
    """The shortest duration of `repeat` calls."""
    return min(timeit.repeat(lambda: function(*arguments, **options), number=1, repeat=repeat))


def train_with_zoo(recipe_name, data, steps_per_round, round_count, settings):
    """Runs the recipe's training step on its input pipeline. First yields the same batches, for the peer."""
    from trial import Trial

    if make_examples := {"images": read_captioned_images, "paragraphs": make_paragraphs}.get(data):
        data = make_examples()
    trial = Trial(recipe_name, data, **{"steps": 100_000} | settings)
    sampler = trial.trainer.sampler
    rounds = [range(index * steps_per_round, (index + 1) * steps_per_round) for index in range(round_count)]
    batches = [list(map(sampler.get_batch, steps)) for steps in rounds]
    step_by_shape = {str([x.shape for x in batch.values()]): step for step, batch in enumerate(chain(*batches))}
    for step in step_by_shape.values():
        next(trial.trainer.iterate_steps(step))  # Compile every shape before the timed rounds.
    pipeline = trial.predictor.live_pipeline
    output_size = len(pipeline.labels) or pipeline.tokenizer.vocabulary_size
    yield trial.recipe.model_dump(), output_size, trial.model.special_ids._asdict(), batches
    for steps in rounds:
        float(list(islice(trial.steps, steps_per_round))[-1]["cross_entropy"])  # This waits for the device.
        yield sum(map(sampler.count_tokens, steps))


def train_with_torch(recipe, output_size, special_ids, rounds):
    """Trains on batches that are already in memory, without the padding that only fixed shapes need.

    It selects the fastest of eager float32, eager in the zoo's precision, and `torch.compile`. First yields that mode.
    """
    import torch
    import torch_peers
    import transformers_peers

    torch.set_flush_denormal(True)  # as in TensorFlow
    if recipe["pretrained"]:
        rounds = [[[transformers_peers.convert_batch(batch, special_ids)] for batch in batches] for batches in rounds]
        make_step = partial(transformers_peers.make_step, recipe, output_size)
    else:
        rounds = [list(map(torch_peers.convert_batch, batches)) for batches in rounds]
        first_source, _ = rounds[0][0]
        make_step = partial(torch_peers.make_step, recipe, output_size, first_source.shape[-1])

    def train_on_batches(step, batches):
        return sum(step(*batch) for batch in batches)

    def measure_mode_throughput(uses_bfloat16, is_compiled):
        step = make_step(uses_bfloat16, is_compiled)
        warmup_batches = [batches[0] for batches in rounds] + rounds[0] if is_compiled else rounds[0][:2]
        train_on_batches(step, warmup_batches)
        return measure_seconds(train_on_batches, step, rounds[0], repeat=2), uses_bfloat16, is_compiled, step

    zoo_uses_bfloat16 = recipe["precision"] == "mixed_bfloat16"
    modes = {(False, False), (zoo_uses_bfloat16, False), (zoo_uses_bfloat16, True)}
    _, uses_bfloat16, is_compiled, step = min(measure_mode_throughput(*mode) for mode in modes)
    yield f"{'compiled' if is_compiled else 'eager'} {'bfloat16' if uses_bfloat16 else 'float32'}"
    yield from (train_on_batches(step, batches) for batches in rounds)


def translate_with_zoo(name, directory, int8, request_size, sentence_count):
    """Runs an export as `zoo translate` does. First yields the model and the requests, for the peer."""
    translator = load_model(name, small_ops=True, beam=BEAM_SIZE)
    from zoo.common.batching import iterate_batches
    from zoo.tasks.translate.ctranslate2_export import export_ctranslate2

    requests = list(iterate_batches(read_test_sources(translator)[:sentence_count], request_size))
    peer_model = translator.recipe.pretrained or export_ctranslate2(translator, directory / "peer")
    export = export_and_reload(translator, directory / "zoo", int8)
    yield peer_model, directory, int8, translator.recipe.prefix, requests
    while True:
        yield sum(len(export.best(request)) for request in requests)


def translate_with_ctranslate2(model, directory, int8, prefix, requests):
    """Splits a request into length-bucketed batches of 32, and selects the fastest thread configuration.

    Args:
        model: the `Path` of a CTranslate2 export, or the name of a hub model, which CTranslate2 converts.
    """
    import ctranslate2
    import sentencepiece

    vocabulary_file = f"{model}/vocabulary.model"
    end_tokens = []
    if isinstance(model, str):
        from huggingface_hub import snapshot_download

        repository, revision = parse_hub_name(model)
        patterns = ["*.json", "*.safetensors", "spiece.model"]
        snapshot = snapshot_download(repository, revision=revision, allow_patterns=patterns)
        model = ctranslate2.converters.TransformersConverter(snapshot).convert(str(directory / "peer"))
        vocabulary_file = f"{snapshot}/spiece.model"
        end_tokens = ["</s>"]
    processor = sentencepiece.SentencePieceProcessor(vocabulary_file)

    def translate_request(translator, request):
        encoded = processor.encode([f"{prefix} {text}" for text in request], out_type=str)
        sources = [tokens + end_tokens for tokens in encoded]
        results = translator.translate_batch(sources, beam_size=BEAM_SIZE, max_batch_size=32)
        return [processor.decode(result.hypotheses[0]) for result in results]

    def translate_sample(translator):
        return [translate_request(translator, request[:256]) for request in requests[:40]]

    candidates = (ctranslate2.Translator(str(model), **options) for options in list_ctranslate2_options(int8))
    translator = min(candidates, key=lambda candidate: measure_seconds(translate_sample, candidate, repeat=2))
    yield
    while True:
        yield sum(len(translate_request(translator, request)) for request in requests)


def tag_with_zoo(name, directory, int8):
    """Raw text to spans, through an export. First yields the peer's arguments."""
    tagger = export_and_reload(load_model(f"hf://{name}"), directory, int8)
    texts = [" ".join(words) for words in load_dataset("bert", "wnut17").get_predicates("validation")][:SENTENCE_COUNT]
    yield "ner", name, texts
    while True:
        yield len(tagger(texts))


def classify_with_zoo(name, directory, int8):
    """Raw text to labels, through an export. First yields the peer's arguments."""
    classifier = load_model(name)
    export = export_and_reload(classifier, directory, int8)
    texts = [row.text for row in load_dataset("bert-classifier", "sst2").get_split("validation")][:SENTENCE_COUNT]
    yield "text-classification", classifier.recipe.pretrained, texts
    while True:
        yield len(export.predict_with_errors(texts, attention=False))


def run_transformers_pipeline(task, name, texts):
    """Runs on the texts sorted by length, with the fastest batch size."""
    transformers = import_transformers()
    repository, revision = parse_hub_name(name)
    options = {"aggregation_strategy": "first"} if task == "ner" else {"top_k": None}
    pipeline = transformers.pipeline(task, repository, revision=revision, **options)
    texts = sorted(texts, key=len)
    batch_size = min((8, 16, 32, 64), key=lambda size: measure_seconds(pipeline, texts, batch_size=size))
    yield
    while True:
        yield len(pipeline(texts, batch_size=batch_size))


def caption_with_zoo(name, directory, int8):
    """Encoded images to captions, through an export. First yields the peer's arguments."""
    captioner = load_model(name)
    export = export_and_reload(captioner, directory, int8)
    files = [Path(image).read_bytes() for image, _ in read_captioned_images()[:16]]
    yield captioner.recipe.images.backbone, files, False
    while True:
        yield len(export(files))


def run_transformers_siglip(name, files, yields_reference=True):
    """Encoded images to features. First yields the processor's pixels and the model's outputs, if requested."""
    import torch
    from PIL import Image

    transformers = import_transformers()
    repository, revision = parse_hub_name(name)
    processor = transformers.SiglipImageProcessorPil.from_pretrained(repository, revision=revision)
    model = transformers.SiglipVisionModel.from_pretrained(repository, revision=revision)

    @torch.inference_mode()
    def encode_images():
        pixels = processor([Image.open(io.BytesIO(file)) for file in files], return_tensors="pt").pixel_values
        states, pooled = model(pixels.to(model.dtype)).to_tuple()
        return {"pixels": pixels.permute(0, 2, 3, 1).numpy(), "states": states.numpy(), "pooled": pooled.numpy()}

    reference = None
    if yields_reference:
        model.double()  # In float64, the reference's rounding error is negligible on any CPU.
        reference = encode_images()
    model.float()
    yield reference
    while True:
        yield len(encode_images()["states"])


def run_zoo_siglip(name, files, reference_pixels):
    """Encoded images to features, as for the feature cache.

    First yields the zoo's pixels, and the model's outputs for `reference_pixels`, because resizing rounds differently.
    """
    from training.engine.hardware import start_tensorflow

    start_tensorflow()
    import tensorflow as tf

    from zoo.inference.image_preprocessor import ImagePreprocessor
    from zoo.layers.feature_maps import scale_pixels
    from zoo.tasks.caption import ImageConfig
    from zoo.tasks.caption.backbones import fetch_backbone

    backbone = fetch_backbone(ImageConfig(backbone=name, grid=14))
    preprocessor = ImagePreprocessor(224, backbone, backbone.resampling)
    files = tf.constant(files)
    states, pooled = backbone.tower(reference_pixels)
    yield {
        "pixels": scale_pixels(preprocessor.decode_pixels(files), backbone.scale, backbone.offset).numpy(),
        "states": states.numpy(),
        "pooled": pooled.numpy(),
    }
    encode_images = tf.function(preprocessor, autograph=False)
    while True:
        yield len(encode_images(files).numpy())


def main():
    """Reads a pickled (contender, arguments) from stdin, then replies to each further message with one round's rate."""
    sys.path.append(str(Path(__file__).resolve().parents[1]))
    from training.engine.hardware import tune_allocator

    tune_allocator()
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Redirect the output of libraries to stderr, so that it cannot corrupt the replies.

    def send_reply(value):
        replies.write(pickle.dumps(value))
        replies.flush()

    name, arguments = pickle.load(sys.stdin.buffer)
    contender = pkgutil.resolve_name(name) if ":" in name else globals()[name]
    rounds = contender(*arguments)
    send_reply(next(rounds))
    while sys.stdin.buffer.peek(1):
        pickle.load(sys.stdin.buffer)
        start_time = time.perf_counter()
        item_count = next(rounds)
        send_reply(item_count / (time.perf_counter() - start_time))


if __name__ == "__main__":
    main()
