"""Exploring the Limits of Transfer Learning with a Unified Text-to-Text Transformer (Raffel et al. 2020).

`zoo.layers` scales embeddings by sqrt(d_model) and scores by 1 / sqrt(d_kv). T5 has neither factor, so its weights are
multiplied by the inverse on loading. That also gives a tied output layer T5's output scale.
"""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from zoo.attention import RelativePositionBias
from zoo.common.types import JsonDict
from zoo.families.family import EncoderDecoderFamily
from zoo.families.source import PretrainedSource
from zoo.families.weights import WeightTable, add_prefix, assign_overlap, convert_to_kernel, open_weights
from zoo.layers.backbones import EncoderDecoderBackbone
from zoo.layers.lexicon import Lexicon
from zoo.layers.transformer import TransformerDecoder, TransformerEncoder
from zoo.layers.transformer_block import FeedForward, TransformerBlock, TransformerConfig
from zoo.storage.hub_fields import validate_fields

if TYPE_CHECKING:
    from zoo.tokenizers.tokenizer import InvertibleTokenizer

# A config.json omits the fields that have these values.
DEFAULTS: JsonDict = {
    "feed_forward_proj": "relu",
    "layer_norm_epsilon": 1e-6,
    "relative_attention_num_buckets": 32,
    "relative_attention_max_distance": 128,
    "tie_word_embeddings": True,
}


class T5Family(EncoderDecoderFamily):
    """A pre-norm Transformer with RMS norm, no biases, and relative positions."""

    @classmethod
    def resolve_config(cls, source: PretrainedSource) -> JsonDict:
        """`tie_word_embeddings` is true only if the output layer is the embedding table, times d_model^-0.5."""
        config = source.config
        activation, is_gated = _parse_projection(DEFAULTS | config)
        supported: JsonDict = {
            "dense_act_fn": [activation],
            "is_gated_act": [is_gated],
            "decoder_start_token_id": [0],
            "pad_token_id": [0],
            "eos_token_id": [1, [1]],
            **{field: [[]] for field in ("suppress_tokens", "begin_suppress_tokens", "forced_decoder_ids")},
        }
        validate_fields(config | source.generation_config, supported, source.name)
        # transformers 5 always writes tie_word_embeddings = true, and unties an output layer whose weights differ.
        is_scaled = config.get("scale_decoder_outputs", config.get("tie_word_embeddings") is not False)
        with open_weights(source.weights_directory) as tensors:
            has_lm_head = "lm_head.weight" in tensors
            has_lm_head = has_lm_head and not np.array_equal(tensors["lm_head.weight"], tensors["shared.weight"])
        is_tied = is_scaled and not has_lm_head
        return config | {"scale_decoder_outputs": is_scaled, "tie_word_embeddings": is_tied, "has_lm_head": has_lm_head}

    def make_backbone(self, vocabulary_size: int, dropout: float) -> EncoderDecoderBackbone:
        config = DEFAULTS | self.config
        activation, is_gated = _parse_projection(config)
        block_config = TransformerConfig(
            config["d_model"],
            config["num_heads"],
            config["d_ff"],
            pre_norm=True,
            dropout=dropout,
            activation=activation,
            gated=is_gated,
            feed_forward_bias=False,
            head_size=config["d_kv"],
            epsilon=config["layer_norm_epsilon"],
            rms_norm=True,
        )
        make_position_bias = partial(
            RelativePositionBias,
            config["num_heads"],
            config["relative_attention_num_buckets"],
            config["relative_attention_max_distance"],
        )
        lexicon = Lexicon(vocabulary_size, config["d_model"], tied=config["tie_word_embeddings"])
        encoder = TransformerEncoder(
            lexicon, block_config.make_layer_configs(config["num_layers"]), make_position_bias()
        )
        layer_count = config.get("num_decoder_layers") or config["num_layers"]
        decoder = TransformerDecoder(
            lexicon,
            block_config.make_layer_configs(layer_count, cross_attention=True),
            alignment_layer=max(layer_count - 2, 0),
            position_bias=make_position_bias(causal=True),
        )
        return EncoderDecoderBackbone(encoder, decoder)

    def map_weights(self, backbone: EncoderDecoderBackbone) -> WeightTable:
        table = self._map_embeddings(backbone.decoder.lexicon)
        for side, stack in backbone._asdict().items():
            bias_key = f"{side}.block.0.layer.0.SelfAttention.relative_attention_bias.weight"
            table |= {bias_key: stack.position_bias.table.assign, f"{side}.final_layer_norm": stack.last_norm}
            for index, block in enumerate(stack.blocks):
                table |= add_prefix(f"{side}.block.{index}", _map_block(block))
        return table

    def load_tokenizer(self, source: PretrainedSource) -> InvertibleTokenizer:
        from zoo.tokenizers.sentencepiece_models import make_unigram_model
        from zoo.tokenizers.sentencepiece_tokenizer import SentencePieceTokenizer

        validate_fields(source.tokenizer_config, {"add_prefix_space": [True]}, f"The tokenizer of {source.name}")
        return SentencePieceTokenizer(make_unigram_model(source.weights_directory))

    def _map_embeddings(self, lexicon: Lexicon) -> WeightTable:
        scale = lexicon.width**-0.5
        has_lm_head = self.config["has_lm_head"]

        def assign_output_table(rows: np.ndarray) -> None:
            assign_overlap(lexicon.outputs, rows * scale if self.config["scale_decoder_outputs"] else rows)

        def assign_shared_table(rows: np.ndarray) -> None:
            assign_overlap(lexicon.embeddings, rows * scale)
            if not (lexicon.tied or has_lm_head):
                assign_output_table(rows)

        table: WeightTable = {"shared.weight": assign_shared_table}
        if has_lm_head:
            table["lm_head.weight"] = assign_output_table
        return table


def _parse_projection(config: JsonDict) -> tuple[str, bool]:
    """The activation's name, and whether it is gated."""
    projection = config["feed_forward_proj"]
    activation = "gelu_new" if projection == "gated-gelu" else projection.removeprefix("gated-")
    return activation, projection.startswith("gated-")


def _map_block(block: TransformerBlock) -> WeightTable:
    sublayers = [add_prefix("SelfAttention", _map_attention(block.self_attention))]
    if block.cross_attention is not None:
        sublayers.append(add_prefix("EncDecAttention", _map_attention(block.cross_attention)))
    sublayers.append(add_prefix("DenseReluDense", _map_feed_forward(block.feed_forward)))
    table: WeightTable = {}
    for index, (sublayer, residual) in enumerate(zip(sublayers, block.residuals, strict=True)):
        table |= add_prefix(f"layer.{index}", sublayer | {"layer_norm": residual.norm})
    return table


def _map_attention(attention: Any) -> WeightTable:
    def assign_query(weight: np.ndarray) -> None:
        attention.from_query.kernel.assign(convert_to_kernel(weight) * attention.head_size**0.5)

    return {"q.weight": assign_query, "k": attention.from_key, "v": attention.from_value, "o": attention.to_output}


def _map_feed_forward(layer: FeedForward) -> WeightTable:
    inputs = {"wi": layer.expand} if layer.gate is None else {"wi_0": layer.expand, "wi_1": layer.gate}
    return inputs | {"wo": layer.contract}
