"""Inspecting the attention of any Keras model."""

from zoo.callbacks.attention_board import AttentionBoard
from zoo.callbacks.recording import attention_weights

__all__ = ["AttentionBoard", "attention_weights"]
