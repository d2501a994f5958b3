"""Lines of text, from a plain or gzipped file."""

import codecs
import gzip
import re
import sys
import unicodedata
import zlib
from collections.abc import Iterator
from contextlib import nullcontext
from itertools import chain
from pathlib import Path
from typing import Any

import webencodings

from zoo.common.errors import InputError

CHUNK_BYTES = 1 << 16
MAX_LINE_LENGTH = 16_000_000  # in characters
# As in the graph, control characters count as spaces. So do lone surrogates, which JSON can encode and UTF-8 cannot.
BLANKS = re.compile(r"[\s\x00-\x1f\x7f-\x9f\ufeff\ud800-\udfff]+")
# An invalid byte decodes to a lone surrogate. UTF-16 without a byte-order mark decodes as UTF-8, but with NULs.
UNDECODABLE = re.compile(r"[\0\udc00-\udcff]")


def read_lines(path: Path, encoding: str | None, keep_cr: bool = False) -> Iterator[str]:
    """Yield each line without its terminator. In a file with LF, only LF ends a line, so parallel files stay aligned.

    Args:
        encoding: the `encoding` setting, which a byte-order mark overrides. None requires UTF-8.
        keep_cr: keep the CR of a CRLF, which may be part of a quoted cell.
    """
    for line_number, line in enumerate(chain.from_iterable(read_chunks(path, encoding, keep_cr)), start=1):
        if isinstance(line, InputError):
            raise InputError(f"{path}, line {line_number}: {line}")
        yield line


def read_chunks(path: Path | None, encoding: str | None, keep_cr: bool = False) -> Iterator[list[str | InputError]]:
    """Stream the lines of `path`, or of standard input if it is None. An invalid line is replaced by an error."""
    is_document = path and get_suffix(path) == ".json"  # It may be one line of any length.
    max_length = sys.maxsize if is_document else MAX_LINE_LENGTH

    def validate_line(line: str) -> str | InputError:
        if len(line) > max_length:
            return InputError(f"longer than {max_length:,} characters. End each text with LF.")
        if UNDECODABLE.search(line):
            return _make_encoding_error(encoding)
        return line.removeprefix("\ufeff").rstrip("" if keep_cr else "\r")

    pending: list[str] = []  # the chunks of the current, unterminated line
    has_line_feed = False
    for text in _decode_chunks(path, encoding):
        *lines, remainder = text.split("\n")
        if lines:
            lines[0] = "".join([*pending, lines[0]])
            pending = []
            has_line_feed = True
            yield list(map(validate_line, lines))
        if is_document or sum(map(len, pending)) <= max_length:
            pending.append(remainder)
    if last_line := "".join(pending):
        # Excel's "Macintosh" formats end lines with CR alone.
        lines = (
            [last_line] if has_line_feed or len(last_line) > max_length else last_line.removesuffix("\r").split("\r")
        )
        yield list(map(validate_line, lines))


def _decode_chunks(path: Path | None, encoding: str | None) -> Iterator[str]:
    codec = codecs.lookup(encoding or "utf-8")
    decoder = webencodings.IncrementalDecoder(webencodings.Encoding(codec.name, codec), "surrogateescape")
    name = path or "standard input"
    try:
        with _open_binary(path) as file:
            while chunk := file.read1(CHUNK_BYTES):
                yield decoder.decode(chunk)
            yield decoder.decode(b"", final=True)
    except UnicodeError:
        raise InputError(f"{name}: {_make_encoding_error(encoding)}") from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{name}: {getattr(error, 'strerror', None) or error}.") from None


def _make_encoding_error(encoding: str | None) -> InputError:
    hint = ", or specify its encoding, as in --set encoding=cp1252" if encoding else ""
    return InputError(f"not {(encoding or 'utf-8').upper()} text. Save the file as UTF-8{hint}.")


def _open_binary(path: Path | None) -> Any:
    if path is None:
        return nullcontext(sys.stdin.buffer)
    return gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")


def clean_text(text: str) -> str:
    """Normalize `text` to NFC, and collapse whitespace and control characters to single spaces."""
    text = unicodedata.normalize("NFC", text)
    is_clean = text.isprintable() and "  " not in text  # This test is ten times as fast as the substitution.
    return (text if is_clean else BLANKS.sub(" ", text)).strip()


def get_suffix(path: Path) -> str:
    """Return the lowercase suffix, ignoring a final `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix
