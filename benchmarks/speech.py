"""The speech contenders: `transcribe` in `make bench`, and Whisper in `make check-pretrained`."""

import io
import wave
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import numpy as np
from contenders import (
    export_and_reload,
    import_transformers,
    list_ctranslate2_options,
    load_dataset,
    load_model,
    measure_seconds,
    parse_hub_name,
)

BEAM_SIZE = 3
MAX_LENGTH = 20
TARGET = "Übermorgen um 10:30 Uhr (東京), isn't it?"
PROMPT = "Kowloon, Tyrannosaurus rex, 東京."


def decode_wav(file):
    with wave.open(io.BytesIO(file)) as reader:
        return np.frombuffer(reader.readframes(reader.getnframes()), np.int16) / np.float32(32768)


def read_an4(split):
    return load_dataset("chorowski", "an4").get_split(split)


def concatenate_recordings(recordings):
    from zoo.preprocessing.audio_files import read_blocks

    return np.concatenate([block for recording in recordings for block in read_blocks(recording.audio)])


def transcribe_with_zoo(name, directory, int8):
    """WAV files to text, through an export. First yields the peer's arguments."""
    transcriber = load_model(name, beam=BEAM_SIZE)
    from zoo.preprocessing.audio_files import encode_wav, read_blocks
    from zoo.storage.directories import get_data_directory

    if paths := sorted((get_data_directory() / "speech").glob("*.ogg")):
        waveforms = [np.concatenate(list(read_blocks(path))) for path in paths[:: max(len(paths) // 10, 1)]]
    else:
        recordings = iter(read_an4("validation"))
        waveforms = [concatenate_recordings(islice(recordings, count)) for count in (1, 1, 2, 2, 4, 4, 6, 6)]
    files = list(map(encode_wav, waveforms))
    export = export_and_reload(transcriber, directory / "zoo", int8)
    yield transcriber.recipe.pretrained, directory, int8, files
    while True:
        yield sum(result.seconds for result in export.stream_results(files, timed=False))


def transcribe_with_ctranslate2(name, directory, int8, files):
    """Detects each file's language, as the zoo does. Selects the fastest batch size and thread configuration."""
    import ctranslate2

    repository, revision = parse_hub_name(name)
    converter = ctranslate2.converters.TransformersConverter(repository, revision=revision)
    model_directory = converter.convert(str(directory / "peer"))
    processor = import_transformers().WhisperProcessor.from_pretrained(repository, revision=revision)

    def transcribe_batch(model, waveforms):
        features = processor(waveforms, sampling_rate=16000, return_tensors="np").input_features
        states = model.encode(ctranslate2.StorageView.from_array(np.ascontiguousarray(features)))
        languages = (ranking[0][0] for ranking in model.detect_language(states))
        prompts = [["<|startoftranscript|>", language, "<|transcribe|>", "<|notimestamps|>"] for language in languages]
        results = model.generate(states, prompts, beam_size=BEAM_SIZE)
        return [processor.decode(result.sequences_ids[0]) for result in results]

    def transcribe_files(model, batch_size):
        waveforms = list(map(decode_wav, files))
        batches = [waveforms[start : start + batch_size] for start in range(0, len(waveforms), batch_size)]
        with ThreadPoolExecutor(model.num_workers) as pool:
            list(pool.map(lambda batch: transcribe_batch(model, batch), batches))
        return sum(map(len, waveforms)) / 16000

    models = [ctranslate2.models.Whisper(model_directory, **options) for options in list_ctranslate2_options(int8)]
    candidates = [(model, batch_size) for model in models for batch_size in (1, len(files) // model.num_workers)]
    fastest = min(candidates, key=lambda candidate: measure_seconds(transcribe_files, *candidate))
    yield
    while True:
        yield transcribe_files(*fastest)


def run_transformers_whisper(name, waveforms):
    import torch

    transformers = import_transformers()
    torch.set_grad_enabled(False)
    processor = transformers.WhisperProcessor.from_pretrained(name)
    tokenizer = processor.tokenizer
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(name)
    features = processor(waveforms, sampling_rate=16000, return_tensors="pt").input_features
    states = model.get_encoder()(features)
    generated_ids = model.generate(
        encoder_outputs=states, task="transcribe", max_new_tokens=MAX_LENGTH, return_dict_in_generate=True
    ).sequences
    prompt_ids = processor.get_prompt_ids(PROMPT, return_tensors="pt")
    translated_ids = model.generate(
        features, task="translate", prompt_ids=prompt_ids, max_new_tokens=MAX_LENGTH, return_dict_in_generate=True
    ).sequences
    prefix_length = len(prompt_ids) + 3
    output_ids = [*generated_ids, *translated_ids[:, prefix_length:]]
    target_ids = tokenizer(f" {TARGET}", add_special_tokens=False).input_ids
    decoder_input_ids = torch.cat([generated_ids[:, :4], torch.tensor([target_ids] * len(waveforms))], dim=1)
    yield {
        "features": features.mT.numpy(),
        "values": model(encoder_outputs=states, decoder_input_ids=decoder_input_ids).logits[:, 3:].numpy(),
        "ids": [
            [*target_ids, tokenizer.eos_token_id],
            *generated_ids[:, :3].tolist(),
            *translated_ids[:, :prefix_length].tolist(),
        ],
        "texts": [tokenizer.decode(ids, skip_special_tokens=True).strip() for ids in output_ids],
    }


def run_zoo_whisper(name, waveforms):
    pipeline = load_model(name, beam=1, max_length=MAX_LENGTH).live_pipeline
    import tensorflow as tf

    from zoo.preprocessing.audio import HOP_LENGTH, compute_log_mel

    model = pipeline.model
    frame_count, band_count = model.spectrogram_shape
    padded = [np.pad(waveform, (0, frame_count * HOP_LENGTH - len(waveform))) for waveform in waveforms]
    memory = model.encode(tf.stack([pipeline.extract_features(waveform) for waveform in waveforms]))
    translator = load_model(name, beam=1, max_length=MAX_LENGTH, translate=True, prompt=PROMPT).live_pipeline
    prefixes = []
    texts = []
    for generator in (pipeline, translator):
        hypotheses = generator.generate_tokens(memory, tf.fill([len(waveforms)], MAX_LENGTH), best_only=True)
        prefixes += generator.model.decoder.get_prompt_prefix(memory).numpy().tolist()
        texts += [text.decode() for text in generator.tokenizer.detokenize(hypotheses.token_ids[:, 0]).numpy()]
    [target_ids] = pipeline.tokenizer.encode(tf.constant([TARGET])).to_list()
    decoder_output = model.teacher_force(memory, tf.constant([target_ids] * len(waveforms)))
    yield {
        "features": np.stack([compute_log_mel(waveform, band_count) for waveform in padded]),
        "values": model.decoder.lexicon.compute_logits(decoder_output.features).numpy(),
        "ids": [target_ids, *prefixes],
        "texts": texts,
    }
