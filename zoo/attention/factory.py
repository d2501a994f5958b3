"""Creates an attention layer from a recipe's `score` setting."""

from typing import Literal

from zoo.attention.additive import AdditiveAttention
from zoo.attention.attention import Attention, Normaliser
from zoo.attention.dot import DotAttention
from zoo.attention.general import GeneralAttention
from zoo.attention.location import LocationAttention
from zoo.attention.location_aware import LocationAwareAttention
from zoo.attention.scaled_dot import ScaledDotAttention

Score = Literal["dot", "scaled_dot", "general", "additive", "concat", "location", "location_aware"]


def make_attention(
    score: Score, normaliser: Normaliser, units: int, max_length: int, score_initializer: str = "glorot_uniform"
) -> Attention:
    """`units` and `score_initializer` are for the additive scores, such as concat; `max_length` is for location."""
    if score in ("additive", "concat"):
        return AdditiveAttention(units, normaliser, score_initializer)
    if score == "location_aware":
        return LocationAwareAttention(units, normaliser, score_initializer=score_initializer)
    if score == "location":
        return LocationAttention(max_length, normaliser)
    return {"dot": DotAttention, "scaled_dot": ScaledDotAttention, "general": GeneralAttention}[score](normaliser)
