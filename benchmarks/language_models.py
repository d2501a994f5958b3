"""The Llama and Idefics3 families, and the same computations in the transformers library."""

import io
from pathlib import Path

import numpy as np
from contenders import export_and_reload, import_transformers, load_model, parse_hub_name, read_captioned_images

TEXTS = [
    "What is the capital of France?",
    "It costs $1,234.50, or 3½ times 10² in 2024; isn't that 'too much'?!",
    "Größe, naïve café, 東京タワー, Привет 🙂👍🏽",
    "def f(x): return x_1**2 # <b>bold</b> https://example.com/a?b=1",
]
# These are compared with the peer's `split_special_tokens` mode.
SPECIAL_TOKEN_TEXTS = ["<image><end_of_utterance> Assistant: <|im_end|><|im_start|>system <reponame>"]
CHAT_PREFIX = "<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\n"
CHAT_SUFFIX = "<|im_end|>\n<|im_start|>assistant\n"
QUESTIONS = ["What is on her head?", "Which country's flag is in the background of this picture?", "How many people?"]
BENCHMARK_QUESTIONS = ["Is this indoors?", "How many people are there?", "What is in the centre of the picture?"]
INSTRUCTION = "Give a very brief answer."
MAX_LENGTH = 16


def run_transformers_llama(name):
    import torch

    transformers = import_transformers()
    repository, revision = parse_hub_name(name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository, revision=revision)
    model = transformers.AutoModelForCausalLM.from_pretrained(repository, revision=revision, dtype=torch.float32)
    prompts = []
    for text in TEXTS[:2]:
        messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": text}]
        prompts.append(tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"])
    with torch.inference_mode():
        logits = model(torch.tensor(prompts[:1])).logits.numpy()
        outputs = [model.generate(torch.tensor([ids]), do_sample=False, max_new_tokens=MAX_LENGTH) for ids in prompts]
    replies = [output[0, len(ids) :] for output, ids in zip(outputs, prompts, strict=True)]
    yield {
        "ids": [*tokenizer(TEXTS + SPECIAL_TOKEN_TEXTS, split_special_tokens=True)["input_ids"], *prompts],
        "texts": [" ".join(tokenizer.decode(ids, skip_special_tokens=True).split()) for ids in replies],
        "values": logits,
    }


def run_zoo_llama(name):
    from training.engine.hardware import start_tensorflow

    start_tensorflow()
    import tensorflow as tf

    from zoo.common.types import Prompt
    from zoo.families.source import PretrainedSource
    from zoo.generation.beam_search import BeamSearch
    from zoo.generation.context import prefill_decoder

    source = PretrainedSource(name)
    tokenizer = source.load_tokenizer()
    decoder = source.family.make_backbone()
    source.load_weights(source.family.map_weights(decoder))
    text_ids = list(map(tokenizer.tokenize_prompt_string, TEXTS + SPECIAL_TOKEN_TEXTS))
    prefix, suffix = map(tokenizer.tokenize_template, (CHAT_PREFIX, CHAT_SUFFIX))
    prompts = [prefix + ids + suffix for ids in text_ids[:2]]
    pad_id = tokenizer.special_ids.pad

    @tf.function(autograph=False)
    def generate_replies(token_ids):
        context = prefill_decoder(decoder, Prompt(token_ids, token_ids != pad_id))
        search = BeamSearch(context, tf.fill([len(prompts)], MAX_LENGTH), 1, tokenizer.special_ids)
        return tokenizer.detokenize(search.run().token_ids[:, 0])

    width = max(map(len, prompts))
    replies = generate_replies(tf.constant([[pad_id] * (width - len(ids)) + ids for ids in prompts]))
    yield {
        "ids": [*text_ids, *prompts],
        "texts": [reply.decode() for reply in replies.numpy()],
        "values": decoder.lexicon.compute_logits(decoder(np.array(prompts[:1]), None).features).numpy(),
    }


class TransformersAnswerer:
    def __init__(self, name):
        import torch

        transformers = import_transformers()
        repository, revision = parse_hub_name(name)
        self.processor = transformers.AutoProcessor.from_pretrained(repository, revision=revision)
        self.processor.tokenizer.padding_side = "left"
        self.model = transformers.AutoModelForImageTextToText.from_pretrained(
            repository, revision=revision, dtype=torch.float32
        )

    def make_inputs(self, file, questions, **image_options):
        from PIL import Image

        image = Image.open(io.BytesIO(file)).convert("RGB")
        contents = [[{"type": "image"}, {"type": "text", "text": f"{text}\n{INSTRUCTION}"}] for text in questions]
        conversations = [[{"role": "user", "content": content}] for content in contents]
        prompts = self.processor.apply_chat_template(conversations, add_generation_prompt=True)
        image_options = image_options or {"do_resize": False, "do_image_splitting": False}
        return self.processor([[image]] * len(prompts), prompts, padding=True, return_tensors="pt", **image_options)

    def answer_questions(self, file, questions):
        """Encodes the image once, and decodes its questions as one batch."""
        import torch

        inputs = self.make_inputs(file, questions)
        with torch.inference_mode():
            features = self.model.get_image_features(inputs.pixel_values[:1], return_dict=True)
            features.pooler_output = features.pooler_output * len(questions)
            outputs = self.model.generate(
                input_ids=inputs.input_ids,
                attention_mask=inputs.attention_mask,
                mm_encoder_outputs={"image": features},
                do_sample=False,
                max_new_tokens=MAX_LENGTH,
            )
        replies = self.processor.batch_decode(outputs[:, inputs.input_ids.shape[1] :], skip_special_tokens=True)
        return [reply.strip() for reply in replies]


def run_transformers_idefics3(name, file):
    import torch

    answerer = TransformersAnswerer(name)
    inputs = answerer.make_inputs(file, QUESTIONS[:1])
    with torch.inference_mode():
        outputs = answerer.model(**inputs)
    tiled_inputs = answerer.make_inputs(file, QUESTIONS[:1], size={"longest_edge": 1024})
    yield {
        "ids": [inputs.input_ids[0].tolist(), tiled_inputs.input_ids[0].tolist()],
        "texts": [reply.removesuffix(".") for reply in answerer.answer_questions(file, QUESTIONS)],
        "pixels": 127.5 * (inputs.pixel_values[0].permute(0, 2, 3, 1).numpy() + 1),
        "values": outputs.logits[:, -MAX_LENGTH:].numpy(),
    }


def run_zoo_idefics3(name, file, reference_pixels):
    """The logits are for `reference_pixels`, because resizing rounds differently. The answers are for `file`."""
    answerer = load_model(name, max_length=MAX_LENGTH)
    import tensorflow as tf

    pipeline = answerer.live_pipeline
    model = pipeline.model
    question_ids = pipeline.tokenize_questions(tf.constant(QUESTIONS[:1])).to_list()[0]
    tiled_prefix = pipeline.tokenizer.tokenize_template(pipeline.pretrained.family.make_chat_template(2).prefix)
    memory = model.add_questions(model.encode(model.encoder(reference_pixels)), tf.constant([question_ids]))
    features = model.decoder(memory.summary, memory, tf.ones_like(memory.summary, tf.bool)).features
    yield {
        "ids": [pipeline.prefix_ids + question_ids, tiled_prefix + question_ids],
        "texts": [result.answer for result in answerer([(file, text) for text in QUESTIONS], attention=False)],
        "pixels": pipeline.preprocessor.decode_tiles(tf.constant(file)).numpy(),
        "values": model.decoder.lexicon.compute_logits(features[:, -MAX_LENGTH:]).numpy(),
    }


def answer_with_zoo(name, directory, int8):
    """Images with three questions each to answers, through an export. First yields the peer's arguments."""
    answerer = load_model(name, max_length=MAX_LENGTH)
    export = export_and_reload(answerer, directory, int8)
    files = [Path(image).read_bytes() for image, _ in read_captioned_images()[:4]]
    yield answerer.recipe.pretrained, files
    while True:
        yield len(export([(file, text) for file in files for text in BENCHMARK_QUESTIONS], attention=False))


def answer_with_transformers(name, files):
    answerer = TransformersAnswerer(name)
    yield
    while True:
        yield sum(len(answerer.answer_questions(file, BENCHMARK_QUESTIONS)) for file in files)
