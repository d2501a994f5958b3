"""The base class and the value types of recipe settings."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

Probability = Annotated[float, Field(ge=0, le=1)]
Rate = Annotated[float, Field(ge=0, lt=1)]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class ColumnSelection(Settings):
    """Which of the data's columns, keys or languages to read, by name or by number. An empty value is inferred."""

    model_config = ConfigDict(coerce_numbers_to_str=True)
