"""Word-level states and attention from a backbone that works on subwords, for text of any length."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from keras import ops

from zoo.common.types import Batch, SpecialIds, Tensor
from zoo.layers.backbones import BackboneOutput, TextBackbone
from zoo.preprocessing.sliding_windows import SlidingWindows
from zoo.primitives.masks import compute_masked_mean, normalize_rows
from zoo.primitives.shapes import repeat_rows


class Segment(NamedTuple):
    """A vector that is added to the embeddings of some tokens, such as a pair's second text."""

    embedding: Tensor  # [D]
    token_mask: Tensor  # [B, S]
    includes_end: Tensor = None  # [B], whether the end token gets it too


class WordStates(NamedTuple):
    hidden_states: Sequence[Tensor]  # by layer, each [B, T, D], at every word's first subword
    attention: Tensor  # [B, layers, heads, T, T]
    last_attention: Tensor  # [B, T, T], the mean of the last layer's heads, which takes far less memory
    start_state: Tensor  # [B, D], from `TextBackbone.pool_states`, averaged over a long text's windows
    start_attention: Tensor  # [B, heads, T], of that token in that layer
    mean_state: Tensor  # [B, D], the last layer's mean over all tokens, averaged over a long text's windows
    backbone_inputs: tuple[Tensor, Tensor]  # each window's embeddings and padding mask
    backbone_output: BackboneOutput  # by window and subword
    sum_by_word: Callable[[Tensor], Tensor]  # weights [windows, C, width] -> [B, C, T], each row normalized


def encode_words(
    backbone: TextBackbone,
    special_ids: SpecialIds,
    inputs: Batch,
    segment: Segment | None = None,
    training: bool = False,
) -> WordStates:
    """Runs `backbone` over sliding windows, and pools its outputs by word.

    Args:
        inputs: `token_ids` [B, S] without start and end tokens, and their `padding_mask`; `word_start_indices`
            [B, T], the index of each word's first subword, and their `words_mask`.
    """
    token_ids = ops.cast(inputs["token_ids"], "int32")
    word_starts = ops.cast(inputs["word_start_indices"], "int32")
    windows, embeddings = _embed_windows(backbone, special_ids, inputs, segment)
    backbone_output = backbone(embeddings, windows.mask, training=training)
    hidden_states = backbone_output.hidden_states
    attentions = [
        backbone.expand_attention(x, index, windows.width) for index, x in enumerate(backbone_output.attentions)
    ]

    # Word t spans the tokens from bounds[t] to bounds[t + 1]. A padding word spans none.
    bounds = ops.where(ops.cast(inputs["words_mask"], "bool"), word_starts, windows.lengths)
    bounds = ops.concatenate([bounds, windows.lengths], axis=1)
    last_attention = ops.mean(attentions[-1], axis=1)[:, None, None]
    sum_by_word = partial(_sum_by_word, windows, token_ids != special_ids.end, bounds)
    return WordStates(
        hidden_states=[windows.gather_tokens(x, word_starts) for x in hidden_states],
        attention=_pool_attention(windows, ops.stack(attentions, axis=1), word_starts, bounds),
        last_attention=_pool_attention(windows, last_attention, word_starts, bounds)[:, 0, 0],
        start_state=windows.average_windows(backbone.pool_states(hidden_states[-1], windows.mask)),
        start_attention=sum_by_word(attentions[-1][:, :, 0]),
        mean_state=windows.average_windows(compute_masked_mean(hidden_states[-1], windows.mask)),
        backbone_inputs=(embeddings, windows.mask),
        backbone_output=backbone_output,
        sum_by_word=sum_by_word,
    )


def encode_start_state(backbone: TextBackbone, special_ids: SpecialIds, inputs: Batch, segment: Segment) -> Tensor:
    """Only the `start_state` of `encode_words`, which takes less time."""
    windows, embeddings = _embed_windows(backbone, special_ids, inputs, segment)
    return windows.average_windows(backbone.compute_pooled_state(embeddings, windows.mask))


def _embed_windows(
    backbone: TextBackbone, special_ids: SpecialIds, inputs: Batch, segment: Segment | None
) -> tuple[SlidingWindows, Tensor]:
    windows = SlidingWindows(inputs["padding_mask"], backbone.max_length)
    token_ids = windows.split_rows(ops.cast(inputs["token_ids"], "int32"), special_ids.start, special_ids.end)
    embeddings = backbone.embed_tokens(token_ids)
    return windows, embeddings if segment is None else embeddings + _embed_segment(windows, segment)


def _embed_segment(windows: SlidingWindows, segment: Segment) -> Tensor:
    end_value = 0
    if segment.includes_end is not None:
        end_value = repeat_rows(ops.cast(segment.includes_end, "int32")[:, None], windows.count)
    segment_ids = windows.split_rows(ops.cast(segment.token_mask, "int32"), end_value=end_value)
    return ops.cast(segment_ids, "float32")[..., None] * ops.cast(segment.embedding, "float32")


def _pool_attention(windows: SlidingWindows, attention: Tensor, word_starts: Tensor, bounds: Tensor) -> Tensor:
    """[B * count, layers, heads, width, width] -> [B, layers, heads, T, T].

    The query is the word's first subword; key weights are summed over its subwords. Special tokens are excluded.
    """
    sums = ops.cumsum(windows.gather_tokens(ops.transpose(attention, (0, 3, 4, 1, 2)), word_starts), axis=2)
    window_starts = windows.assign_windows(word_starts) * windows.stride
    window_bounds = ops.clip(bounds[:, None] - window_starts[..., None], 0, windows.width - 2)
    query_indices = ops.reshape(ops.arange(ops.size(word_starts)), ops.shape(word_starts))[..., None]
    sums = ops.take(ops.reshape(sums, (-1, *sums.shape[3:])), query_indices * windows.width + window_bounds, axis=0)
    return normalize_rows(ops.transpose(sums[:, :, 1:] - sums[:, :, :-1], (0, 3, 4, 1, 2)))


def _sum_by_word(windows: SlidingWindows, token_mask: Tensor, bounds: Tensor, weights: Tensor) -> Tensor:
    """[B * count, C, width] -> [B, C, T]: each word's fraction of the `weights` on the tokens of `token_mask`."""
    token_indices = ops.arange(windows.padded_length) + ops.zeros_like(windows.lengths)
    weights = windows.gather_tokens(ops.transpose(weights, (0, 2, 1)), token_indices)
    weights *= ops.cast(token_mask, "float32")[..., None]
    sums = ops.pad(ops.cumsum(weights, axis=1), ((0, 0), (1, 0), (0, 0)))
    sums = ops.transpose(ops.take_along_axis(sums, bounds[..., None], axis=1), (0, 2, 1))
    return (sums[..., 1:] - sums[..., :-1]) / ops.maximum(sums[..., -1:], 1e-30)
