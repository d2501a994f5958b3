"""The exception for errors that the user can fix."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """An invalid file, name or setting. The message names the cause and the fix."""


def make_unknown_name_error(kind: str, name: str, valid_names: Iterable[str]) -> InputError:
    """The error for an unknown `name`, which suggests the closest of `valid_names`."""
    matches = difflib.get_close_matches(name, list(valid_names), n=1, cutoff=0)
    hint = f" Did you mean '{matches[0]}'?" if matches else ""
    return InputError(f"There is no {kind} '{name}'.{hint}")
