"""The transcriber's signatures."""

from typing import Any

import numpy as np
import tensorflow as tf

from zoo.common.errors import InputError
from zoo.generation.beam_search import Hypotheses, compute_length_penalty
from zoo.generation.context import DecodingContext
from zoo.generation.ctc import add_ctc_scores
from zoo.generation.logits_processors import ConditionalProcessor, NoRepeatNGramProcessor
from zoo.inference.generation_pipeline import GenerationPipeline
from zoo.inference.length_buckets import map_length_buckets
from zoo.inference.pipeline import Outputs, make_signature, trace_function
from zoo.layers.decoder import Memory
from zoo.models.speech_model import SpeechModel
from zoo.preprocessing.audio import FRAME_LENGTH, HOP_LENGTH, compute_log_mel, is_stationary
from zoo.preprocessing.audio_files import encode_wav
from zoo.preprocessing.limits import SAMPLE_RATE
from zoo.preprocessing.wav import decode_wav
from zoo.primitives.masks import count_tokens
from zoo.primitives.onnx_tracing import model_function
from zoo.storage.run_directory import RunDirectory
from zoo.tasks.transcribe import TranscribeRecipe, speech_detection
from zoo.tasks.transcribe.windows import join_windows, split_recordings

MAX_TOKENS_PER_SECOND = 25  # No speech is faster, even in a script whose characters take several tokens.
FIXED_WINDOW_BATCH_SIZE = 8  # Each row takes 100 MB.
MAX_BATCH_FRAMES = 16_000
NO_LANGUAGE = -1


class TranscribePipeline(GenerationPipeline):
    """WAV bytes -> text. A recording is split at pauses into windows, which are transcribed independently."""

    recipe: TranscribeRecipe
    model: SpeechModel

    def __init__(self, run: RunDirectory, recipe: TranscribeRecipe) -> None:
        super().__init__(run, recipe, language=recipe.language, frozen=recipe.frozen_encoder)
        self._validate_recipe()
        if recipe.translate or recipe.prompt:
            self.model.configure_prompt(recipe.translate, self.tokenizer.tokenize_string(recipe.prompt))
        # A prompt uses some of the decoder's positions.
        self.max_length = min(recipe.search.max_length, self.model.max_output_length or recipe.search.max_length)
        self.build_model({"source": (None, *self.model.spectrogram_shape), "target": (None, None)})
        self.source_shape = tuple(self.model.states_shape or self.model.spectrogram_shape)

        self.decode_wav = trace_function(decode_wav, tf.TensorSpec((), tf.string))
        self.extract_features = trace_function(self._extract_features, tf.TensorSpec([None]))
        self.transcribe_features = trace_function(
            lambda source, mask, max_lengths: self._generate_text(source, mask, max_lengths, output_attentions=False),
            tf.TensorSpec((None, *self.source_shape)),
            tf.TensorSpec((None, None), tf.bool),
            tf.TensorSpec([None], tf.int32),
        )
        self.signatures = {
            "serving_default": make_signature(
                lambda audio_bytes: self.transcribe_files(audio_bytes), audio_bytes=tf.string
            ),
            "attend": make_signature(
                lambda audio_bytes: self.transcribe_files(audio_bytes, output_attentions=True), audio_bytes=tf.string
            ),
        }

    def transcribe_files(self, audio_bytes: tf.Tensor, output_attentions: bool = False) -> Outputs:
        windows, recording_ids = split_recordings(
            audio_bytes, self.decode_wav, round(self.recipe.seconds * SAMPLE_RATE)
        )
        sample_counts = tf.cast(windows.row_lengths(), tf.int32)

        def transcribe_batch(rows: tf.Tensor) -> Outputs:
            frame_counts = self.count_frames(tf.gather(sample_counts, rows))

            def prepare_window(row: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
                samples = windows.values[windows.row_splits[row] : windows.row_splits[row + 1]]
                # Features are cached as float16, so serving rounds them in the same way.
                source = tf.cast(tf.cast(self.extract_features(samples), tf.float16), tf.float32)
                source = tf.pad(source, ((0, tf.reduce_max(frame_counts) - tf.shape(source)[0]), (0, 0)))
                return source, self.compute_max_length(samples)

            # One window at a time, so that a pretrained encoder's activations stay in the CPU's cache.
            specs = (tf.TensorSpec(self.source_shape), tf.TensorSpec((), tf.int32))
            source, max_lengths = tf.map_fn(prepare_window, rows, fn_output_signature=specs, parallel_iterations=1)
            return self._generate_text(source, tf.sequence_mask(frame_counts), max_lengths, output_attentions)

        outputs = map_length_buckets(transcribe_batch, self.count_frames(sample_counts), self.get_batch_size)
        seconds_per_step = self.model.stride * HOP_LENGTH / SAMPLE_RATE
        return join_windows(outputs, sample_counts, recording_ids, tf.size(audio_bytes), seconds_per_step)

    def get_batch_size(self, frame_count: Any) -> Any:
        return FIXED_WINDOW_BATCH_SIZE if self.model.has_fixed_window else MAX_BATCH_FRAMES // frame_count

    def count_frames(self, sample_counts: Any) -> tf.Tensor:
        """The length of the features of windows that have these numbers of samples."""
        if self.model.has_fixed_window:
            return tf.fill(tf.shape(sample_counts), self.source_shape[0])
        return tf.maximum(sample_counts, FRAME_LENGTH) // HOP_LENGTH

    def compute_max_length(self, samples: tf.Tensor) -> tf.Tensor:
        """The maximum number of tokens to generate for a window."""
        max_length = 10 + MAX_TOKENS_PER_SECOND * (tf.size(samples) // HOP_LENGTH) // 100
        return tf.where(is_stationary(samples), 0, tf.minimum(max_length, self.max_length))

    def make_context(self, memory: Memory) -> DecodingContext:
        context = super().make_context(memory)
        if not (self.recipe.ctc_weight and self.model.ctc_loss):
            return context
        ctc_logits = self.model.compute_ctc_logits(memory)
        return add_ctc_scores(context, ctc_logits, memory.mask, self.recipe.ctc_weight, self.tokenizer.special_ids)

    def make_sample_request(self) -> dict[str, list[Any]]:
        time = np.arange(SAMPLE_RATE // 2) / SAMPLE_RATE
        return {"audio_bytes": [encode_wav(np.sin(2000 * time) * time), encode_wav(np.zeros(1000))]}

    def _validate_recipe(self) -> None:
        recipe = self.recipe
        codes = self.model.language_codes
        if recipe.language and recipe.language not in codes:
            hint = (
                f"Choose from {' '.join(codes)}." if codes else "This model has no language codes. Remove the setting."
            )
            raise InputError(f"language='{recipe.language}' is not supported. {hint}")
        if not codes and (recipe.translate or recipe.prompt):
            setting = "translate" if recipe.translate else "prompt"
            raise InputError(
                f"{setting} is not supported by {recipe.model['name']}. Remove it, or use a Whisper model."
            )
        frame_count, _ = self.model.spectrogram_shape
        if frame_count and recipe.seconds > (max_seconds := frame_count * HOP_LENGTH / SAMPLE_RATE):
            raise InputError(f"window={recipe.seconds:g} exceeds this model's maximum of {max_seconds:g} seconds.")
        if (max_length := self.model.max_output_length) and recipe.search.max_length > max_length:
            raise InputError(
                f"max_length={recipe.search.max_length} exceeds this model's maximum of {max_length} tokens."
            )

    def _extract_features(self, samples: tf.Tensor) -> tf.Tensor:
        """One window -> its cacheable features: the spectrogram, or a frozen encoder's states."""
        frame_count, band_count = self.model.spectrogram_shape
        min_size = frame_count * HOP_LENGTH if frame_count else FRAME_LENGTH
        spectrogram = compute_log_mel(tf.pad(samples, [[0, tf.maximum(min_size - tf.size(samples), 0)]]), band_count)
        spectrogram = tf.ensure_shape(spectrogram, (frame_count, band_count))
        return spectrogram if self.model.states_shape is None else self._encode_spectrograms(spectrogram[None])[0]

    @model_function("encode")
    def _encode_spectrograms(self, spectrogram: tf.Tensor) -> tf.Tensor:
        return tf.cast(self.model.encoder(spectrogram).values, tf.float32)

    def _generate_text(
        self, source: tf.Tensor, mask: tf.Tensor, max_lengths: tf.Tensor, output_attentions: bool
    ) -> Outputs:
        """Transcribes single windows, from the results of `extract_features` and `compute_max_length`."""
        outputs = self.convert_attended_ids(self._generate_ids(source, mask, max_lengths, output_attentions))
        outputs["text"] = self.tokenizer.detokenize(outputs.pop("token_ids"))
        outputs["language"] = tf.gather(["", *self.model.language_codes], outputs.pop("language_index") - NO_LANGUAGE)
        return outputs

    @model_function("generate")
    def _generate_ids(
        self, source: tf.Tensor, mask: tf.Tensor, max_lengths: tf.Tensor, output_attentions: bool
    ) -> Outputs:
        pad_id = self.tokenizer.special_ids.pad
        memory = self.model.encode(source, mask)
        if self.model.detects_speech:
            (token_ids, scores, has_ended), has_speech = self._generate_with_retry(memory, max_lengths)
            language_index = memory.summary.language_index
        else:
            token_ids, scores, has_ended = (x[:, 0] for x in self.generate_tokens(memory, max_lengths, best_only=True))
            has_speech = True
            language_index = NO_LANGUAGE
        if self.model.ctc_loss:
            ctc_logits = self.model.compute_ctc_logits(memory)
            has_speech &= tf.reduce_any((tf.argmax(ctc_logits, -1, tf.int32) != pad_id) & memory.mask, axis=1)
        has_speech &= max_lengths > 0
        token_ids = tf.where(has_speech[:, None], token_ids, pad_id)
        outputs = {
            "token_ids": token_ids,
            "language_index": tf.where(has_speech, language_index, NO_LANGUAGE),
            "score": tf.where(has_speech, scores, 0.0),
            "truncated": has_speech & ~has_ended,
        }
        if output_attentions:
            outputs |= self.compute_attentions(memory, token_ids)
            if self.model.ctc_loss:  # CTC stays aligned where attention drifts, so it gives the timestamps.
                token_ids = outputs["attended_ids"]
                probabilities = tf.nn.softmax(ctc_logits) * tf.cast(memory.mask, tf.float32)[..., None]
                outputs["ctc"] = tf.linalg.matrix_transpose(tf.gather(probabilities, token_ids, axis=2, batch_dims=1))
        return outputs

    def _generate_with_retry(self, memory: Memory, max_lengths: tf.Tensor) -> tuple[Hypotheses, tf.Tensor]:
        """The best output for each window, and whether it is speech. A loop that reaches its limit is retried."""
        pad_id = self.tokenizer.special_ids.pad

        @tf.function(input_signature=[tf.TensorSpec([None], tf.int32), tf.TensorSpec((), tf.bool)], autograph=False)
        def generate_padded_tokens(limits: tf.Tensor, is_retry: tf.Tensor) -> Hypotheses:
            processor = ConditionalProcessor(is_retry, NoRepeatNGramProcessor(speech_detection.RETRY_NGRAM_SIZE))
            hypotheses = self.generate_tokens(memory, limits, best_only=True, extra_processors=[processor])
            token_ids, scores, has_ended = (x[:, 0] for x in hypotheses)
            padding = tf.maximum(tf.reduce_max(max_lengths), 1) - tf.shape(token_ids)[1]
            return Hypotheses(tf.pad(token_ids, ((0, 0), (0, padding)), constant_values=pad_id), scores, has_ended)

        first = generate_padded_tokens(max_lengths, tf.constant(False))
        lengths = count_tokens(first.token_ids != pad_id)
        ratios = speech_detection.compute_compression_ratio(first.token_ids, lengths)
        is_loop = ratios > speech_detection.COMPRESSION_RATIO_THRESHOLD
        features = self.model.teacher_force(memory, first.token_ids[:, :1]).features[:, 0]
        # Suppressed tokens such as ♪ keep their probability here, since the model predicts them for other sounds.
        log_probs = tf.nn.log_softmax(self.model.decoder.lexicon.compute_logits(features))
        first_log_prob = tf.gather(log_probs, first.token_ids[:, 0], batch_dims=1)
        penalties = compute_length_penalty(lengths + 1, self.recipe.search.length_penalty)
        mean_log_prob = first.scores * penalties / tf.cast(lengths + 1, tf.float32)
        has_speech = speech_detection.is_speech(
            memory.summary.no_speech_probability, mean_log_prob, first_log_prob, is_loop, lengths
        )

        needs_retry = has_speech & is_loop & ~first.has_ended
        # A row whose limit is 0 takes no step.
        second = generate_padded_tokens(tf.where(needs_retry, max_lengths, 0), tf.constant(True))
        merged = Hypotheses(
            tf.where(needs_retry[:, None], second.token_ids, first.token_ids),
            tf.where(needs_retry, second.scores, first.scores),
            tf.where(needs_retry, second.has_ended, first.has_ended),
        )
        return merged, has_speech
