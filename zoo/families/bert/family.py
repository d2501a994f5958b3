"""The config mappings and weight tables of BERT and of the models that share its architecture."""

from typing import ClassVar

import keras
import numpy as np

from zoo.common.types import JsonDict, SpecialIds
from zoo.families.bert.backbone import BertBackbone
from zoo.families.family import TextEncoderFamily
from zoo.families.weights import WeightTable, add_prefix
from zoo.layers.transformer_block import TransformerBlock, TransformerConfig
from zoo.primitives.linear import Linear
from zoo.storage.hub_fields import validate_fields

SEGMENTS_KEY = "embeddings.token_type_embeddings.weight"


class BertFamily(TextEncoderFamily):
    weight_prefix = "bert."
    blocks_key: ClassVar[str] = "encoder.layer"

    def make_backbone(
        self, special_ids: SpecialIds, dropout: float = 0.0, layer_count: int | None = None
    ) -> BertBackbone:
        config = self.config
        validate_fields(config, {"is_decoder": [False], "position_embedding_type": ["absolute"]}, "config.json")
        block_config = TransformerConfig(
            config["hidden_size"],
            config["num_attention_heads"],
            config["intermediate_size"],
            pre_norm=False,
            dropout=dropout,
            activation=config.get("hidden_act", "gelu"),
            attention_bias=True,
            epsilon=config.get("layer_norm_eps", 1e-12),
        )
        max_length = config["max_position_embeddings"] - self.get_position_offset(special_ids)
        return BertBackbone(
            config["vocab_size"], max_length, block_config.make_layer_configs(layer_count or self.layer_count)
        )

    def get_position_offset(self, special_ids: SpecialIds) -> int:
        """The row of the position table that the first token uses."""
        return 0

    def map_weights(self, backbone: BertBackbone) -> WeightTable:
        positions = backbone.positions
        table: WeightTable = {
            "embeddings.word_embeddings.weight": backbone.embeddings.assign,
            "embeddings.position_embeddings.weight": lambda rows: positions.assign(rows[-backbone.max_length :]),
            SEGMENTS_KEY: lambda rows: positions.assign(positions + rows[0]),
            "embeddings.LayerNorm": backbone.norm,
        }
        for index, block in enumerate(backbone.blocks):
            table |= add_prefix(f"{self.blocks_key}.{index}", self.map_block_weights(block))
        return table

    def map_block_weights(self, block: TransformerBlock) -> WeightTable:
        return {
            "attention.self.query": block.self_attention.from_query,
            "attention.self.key": block.self_attention.from_key,
            "attention.self.value": block.self_attention.from_value,
            "attention.output.dense": block.self_attention.to_output,
            "attention.output.LayerNorm": block.residuals[0].norm,
            "intermediate.dense": block.feed_forward.expand,
            "output.dense": block.feed_forward.contract,
            "output.LayerNorm": block.residuals[1].norm,
        }

    def map_segment_weights(self, segment_embedding: keras.Variable) -> WeightTable:
        def assign_difference(rows: np.ndarray) -> None:
            segment_embedding.assign(rows[:2][-1] - rows[0])  # A checkpoint may have only one segment.

        return {SEGMENTS_KEY: assign_difference}


class RobertaFamily(BertFamily):
    """RoBERTa and XLM-RoBERTa count positions from after the padding id, and give a pair one segment id."""

    weight_prefix = "roberta."
    pooler_key = "classifier.dense"
    sequence_head_key = "classifier.out_proj"

    def get_position_offset(self, special_ids: SpecialIds) -> int:
        return special_ids.pad + 1

    def map_weights(self, backbone: BertBackbone) -> WeightTable:
        pad_id = self.config["max_position_embeddings"] - backbone.max_length - 1
        validate_fields(self.config, {"pad_token_id": [pad_id]}, "config.json")
        return super().map_weights(backbone)

    def map_segment_weights(self, segment_embedding: keras.Variable) -> WeightTable:
        return {}


class DistilBertFamily(BertFamily):
    """BERT with different field and weight names, and without segment embeddings."""

    weight_prefix = "distilbert."
    blocks_key = "transformer.layer"
    pooler_key = "pre_classifier"
    field_names: ClassVar[dict[str, str]] = {
        "dim": "hidden_size",
        "hidden_dim": "intermediate_size",
        "n_heads": "num_attention_heads",
        "n_layers": "num_hidden_layers",
        "activation": "hidden_act",
    }

    def __init__(self, config: JsonDict) -> None:
        super().__init__({self.field_names.get(field, field): value for field, value in config.items()})

    def make_pooler(self) -> Linear:
        return Linear(self.config["hidden_size"], activation="relu")

    def map_weights(self, backbone: BertBackbone) -> WeightTable:
        table = super().map_weights(backbone)
        del table[SEGMENTS_KEY]
        return table

    def map_block_weights(self, block: TransformerBlock) -> WeightTable:
        return {
            "attention.q_lin": block.self_attention.from_query,
            "attention.k_lin": block.self_attention.from_key,
            "attention.v_lin": block.self_attention.from_value,
            "attention.out_lin": block.self_attention.to_output,
            "sa_layer_norm": block.residuals[0].norm,
            "ffn.lin1": block.feed_forward.expand,
            "ffn.lin2": block.feed_forward.contract,
            "output_layer_norm": block.residuals[1].norm,
        }

    def map_segment_weights(self, segment_embedding: keras.Variable) -> WeightTable:
        return {}
