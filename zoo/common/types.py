"""Types that several packages share.

Shape comments use fixed letters: B examples, K hypotheses of one example, N = B * K rows, S source positions,
T target positions, P prompt positions, D features, V vocabulary entries.
"""

from typing import Any, NamedTuple, Protocol

Tensor = Any  # a tensor of the active Keras backend
Shape = tuple[Any, ...]  # with None for a dynamic size
Batch = dict[str, Tensor]
JsonDict = dict[str, Any]

NO_PREDICATE = -1


class SpecialIds(NamedTuple):
    """A tokenizer's special token ids. The defaults are those of the vocabularies that training learns."""

    pad: int = 0
    unknown: int = 1
    start: int = 2
    end: int = 3


class EncoderOutput(NamedTuple):
    values: Tensor  # [B, S, D]
    mask: Tensor  # [B, S], false at padding
    summary: Tensor = None  # [B, D'], a recurrent encoder's last state, or an image's pooled vector
    attention: Tensor = None  # [B, layers, heads, S, S], the self-attention weights


class KeyValue(NamedTuple):
    """The projected inputs of one multi-head attention layer, each [N, heads, positions, head size]."""

    keys: Tensor
    values: Tensor


class Prompt(NamedTuple):
    """The tokens that generation continues. Shorter rows are padded on the left, so that all end in one column."""

    token_ids: Tensor  # [B, P]
    padding_mask: Tensor = None  # [B, P], false at padding; None if no row is padded


class Cache(Protocol):
    """What a decoding step needs of `zoo.generation.kv_cache.KVCache`, which depends on TensorFlow."""

    index: Tensor  # the column of the current token, counting the prompt and its padding
    position: Tensor  # the same without padding: a scalar, or [N, 1] if prompts differ in length
    mask: Tensor  # [active rows or 1, columns], false at padding and after `index`; None if every column is visible

    def update(self, layer_index: int, key_value: KeyValue) -> KeyValue:
        """Stores the active rows' keys and values for the current token, and returns those of all columns."""

    def gather_active(self, x: Tensor) -> Tensor:
        """The rows of `x` [N, ...] whose hypotheses are unfinished. Only those need computing."""

    def expand_active(self, x: Tensor) -> Tensor:
        """The inverse of `gather_active`. Every other row is a copy of an active one."""
