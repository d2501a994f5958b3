"""Lists and objects in the cells of a CSV file or a spreadsheet."""

import ast
import json
import re
from contextlib import suppress
from typing import Any

STRING = r"""(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')"""
# NumPy writes `array([1], dtype=int32)` inside an object, and otherwise omits the commas between strings.
NUMPY_SYNTAX = re.compile(rf"""({STRING})(\s+(?=["']))?|array(?=\()|,\s*dtype=\w+""")


def decode_cell(cell: Any) -> Any:
    """The list or the object that `cell` spells in JSON, or as pandas writes it. Any other cell is unchanged."""
    if not (isinstance(cell, str) and cell.startswith(("{", "["))):
        return cell
    with suppress(ValueError, RecursionError):
        return json.loads(cell, parse_int=str, parse_float=str)
    with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        value = ast.literal_eval(NUMPY_SYNTAX.sub(lambda match: (match[1] or "") + "," * bool(match[2]), cell))
        return value if isinstance(value, list | dict) else cell
    return cell
