"""The base of the pipelines that generate text."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import keras
import tensorflow as tf

from zoo.config.recipe import GenerationRecipe, Recipe
from zoo.generation.beam_search import BeamSearch, Hypotheses
from zoo.generation.context import DecodingContext, prefill_decoder
from zoo.generation.logits_processors import (
    ForcedFirstTokenProcessor,
    LogitsProcessor,
    MinLengthProcessor,
    NoRepeatNGramProcessor,
    SpecialTokensProcessor,
    SuppressTokensProcessor,
)
from zoo.generation.pooled_beam_search import PooledBeamSearch
from zoo.generation.word_repetition import NoRepeatWordsProcessor
from zoo.inference.pipeline import Outputs, Pipeline
from zoo.layers.decoder import Memory
from zoo.primitives.masks import count_tokens
from zoo.primitives.onnx_tracing import model_function
from zoo.storage.run_directory import RunDirectory
from zoo.tokenizers.sentencepiece_models import read_sentencepiece_model
from zoo.tokenizers.sentencepiece_tokenizer import SentencePieceTokenizer
from zoo.tokenizers.tokenizer import InvertibleTokenizer

MAX_CONSTANT_WEIGHTS = 10_000_000  # A larger model's weights are arguments of its compiled search.
MAX_CACHE_BYTES = 1 << 28  # of one batch's search, unless a single row needs more
INT8_BEAM_THRESHOLD = 3.0


def load_generation_tokenizer(run: RunDirectory, recipe: Recipe) -> InvertibleTokenizer:
    """The run's SentencePiece model, or else the tokenizer of its hub checkpoint."""
    pretrained = recipe.open_pretrained(run)
    if pretrained is None or run.vocabulary_file.exists():
        return SentencePieceTokenizer(read_sentencepiece_model(run.vocabulary_file))
    tokenizer: InvertibleTokenizer = pretrained.load_tokenizer()
    return tokenizer


class GenerationPipeline(Pipeline):
    """An encoder-decoder with its tokenizer and its search. `arguments` are for the model's constructor."""

    recipe: GenerationRecipe
    tokenizer: InvertibleTokenizer

    def __init__(self, run: RunDirectory, recipe: GenerationRecipe, **arguments: Any) -> None:
        super().__init__(run, recipe)
        self.tokenizer = load_generation_tokenizer(run, recipe)
        self.model = self.make_model(vocabulary_size=self.tokenizer.vocabulary_size, **arguments)

    @property
    def max_batch_tokens(self) -> int:
        """The maximum total of generated tokens in one batch, which bounds the size of its cache and logits."""
        slot_bytes = 2 * 4 * sum(heads * head_size for heads, head_size in self.model.decoder.get_cache_shapes())
        return MAX_CACHE_BYTES // (self.recipe.search.beam * max(slot_bytes, 1 << 12))

    def generate_tokens(
        self,
        memory: Memory,
        max_lengths: tf.Tensor,
        best_only: bool = False,
        stages: Sequence[tf.Tensor] = (),
        extra_processors: Sequence[LogitsProcessor] = (),
    ) -> Hypotheses:
        """Runs the recipe's search. The other arguments are those of `BeamSearch`."""
        config = self.recipe.search
        default_threshold = INT8_BEAM_THRESHOLD if self.is_quantized else 0.0
        threshold = default_threshold if config.beam_threshold == "auto" else config.beam_threshold
        make_search: Callable[..., BeamSearch] = partial(BeamSearch, threshold=threshold)
        if config.algorithm == "transformers":
            make_search = partial(PooledBeamSearch, early_stopping=config.early_stopping, force_end=config.force_end)
        search = make_search(
            self.make_context(memory),
            max_lengths,
            config.beam,
            self.tokenizer.special_ids,
            config.length_penalty,
            [*self._make_logits_processors(), *extra_processors],
            best_only,
            stages,
        )
        return search.run()

    def make_context(self, memory: Memory) -> DecodingContext:
        return prefill_decoder(self.model.decoder, self.model.make_prompt(memory), memory)

    @model_function("generate")
    def generate_best(self, source: tf.Tensor, max_lengths: tf.Tensor) -> Hypotheses:
        return self.generate_tokens(self.model.encode(source), max_lengths, best_only=True)

    def generate_compiled(
        self,
        source: tf.Tensor,
        max_lengths: tf.Tensor,
        fits_bucket: tf.Tensor | bool,
        pad_source: Callable[[], tf.Tensor],
        get_stages: Callable[[tf.Tensor], list[Any]],
    ) -> Hypotheses:
        """`generate_best` through XLA, for a single source that fits a shape that `pad_source` returns.

        A batch uses the uncompiled graph, which is faster there because it drops each row that finishes.

        Args:
            get_stages: the search's `stages`, from the padded source's shape alone.
        """
        # Passing weights as arguments avoids a lookup and a lock per variable. With constants, XLA can also choose
        # their layout at compile time, but each compiled shape then stores a copy.
        has_constant_weights = self.is_final and self.model.count_params() <= MAX_CONSTANT_WEIGHTS
        with tf.init_scope():
            arrays = self.model.get_weights() if has_constant_weights else []

        @tf.function(jit_compile=True, autograph=False)
        def generate_with_xla(source: tf.Tensor, max_lengths: tf.Tensor, weights: list[tf.Tensor]) -> Hypotheses:
            with keras.StatelessScope(list(zip(self.model.weights, weights or map(tf.constant, arrays), strict=True))):
                memory = self.model.encode(source)
                return self.generate_tokens(memory, max_lengths, best_only=True, stages=get_stages(source))

        # If it were inlined, the executor would still visit every op of the branch that is not taken.
        generate_without_xla = tf.function(
            self.generate_best, autograph=False, experimental_attributes={"_noinline": True}
        )
        weights = [] if has_constant_weights else [tf.identity(weight.value) for weight in self.model.weights]
        outputs = tf.cond(
            (tf.size(max_lengths) == 1) & fits_bucket,
            lambda: generate_with_xla(pad_source(), max_lengths, weights),
            lambda: generate_without_xla(source, max_lengths),
        )
        return Hypotheses(*outputs)

    def compute_attentions(self, memory: Memory, token_ids: tf.Tensor) -> Outputs:
        """An output's ids, length and attention, from a teacher-forced pass, so that the search need not store them."""
        pad_id = self.tokenizer.special_ids.pad
        token_ids = tf.pad(token_ids, ((0, 0), (0, 1)), constant_values=pad_id)  # Every output may be empty.
        lengths = count_tokens(token_ids != pad_id)
        token_ids = token_ids[:, : tf.maximum(tf.reduce_max(lengths), 1)]
        return {"attended_ids": token_ids, "length": lengths} | self.model.compute_attention_maps(memory, token_ids)

    def convert_attended_ids(self, outputs: Outputs) -> Outputs:
        """Replaces the ids from `compute_attentions` with their `tokens`, if `outputs` has them."""
        outputs = dict(outputs)
        if "attended_ids" in outputs:
            outputs["tokens"] = self.tokenizer.convert_ids_to_tokens(outputs.pop("attended_ids"))
        return outputs

    def _make_logits_processors(self) -> list[LogitsProcessor]:
        config = self.recipe.search
        decoder = self.model.decoder
        special_ids = self.tokenizer.special_ids
        processors: list[LogitsProcessor] = [SpecialTokensProcessor(special_ids, self.tokenizer.space_id)]
        if len(decoder.suppressed_ids) or len(decoder.begin_suppressed_ids):
            processors.append(SuppressTokensProcessor(decoder.suppressed_ids, decoder.begin_suppressed_ids))
        if config.min_length:
            processors.append(MinLengthProcessor(config.min_length, special_ids.end))
        if config.no_repeat_ngram_size:
            processors.append(NoRepeatNGramProcessor(config.no_repeat_ngram_size))
        if config.forced_first_id >= 0:
            processors.append(ForcedFirstTokenProcessor(config.forced_first_id))
        if config.no_repeats:
            processors.append(NoRepeatWordsProcessor(self.tokenizer.list_tokens(), special_ids.pad))
        return processors
