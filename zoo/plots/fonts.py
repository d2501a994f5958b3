"""Font selection for the scripts of a plot's labels."""

import logging
from collections.abc import Iterable
from functools import cache
from typing import Any

from matplotlib import font_manager, ft2font

DEFAULT_FAMILY = "DejaVu Sans"
logger = logging.getLogger(__name__)


def get_label_style(labels: Iterable[str]) -> dict[str, Any]:
    """Text properties that draw `labels` literally, never as TeX, with installed fonts for their scripts."""
    families = [DEFAULT_FAMILY]
    missing = set(map(ord, "".join(labels))) - _read_code_points(font_manager.findfont(DEFAULT_FAMILY))
    for path in _list_installed_fonts() if missing else ():
        if missing & _read_code_points(path):
            missing -= _read_code_points(path)
            families.append(_register_font(path))
        if not missing:
            break
    if missing:
        _warn_missing_glyphs_once()
    return {"fontfamily": families, "parse_math": False}


@cache
def _list_installed_fonts() -> list[str]:
    # matplotlib's cached font list omits fonts that were installed after its first run.
    return sorted(font_manager.findSystemFonts(), key=lambda path: ("Sans" not in path, "Regular" not in path, path))


@cache
def _read_code_points(path: str) -> set[int]:
    try:
        font = ft2font.FT2Font(path)
    except RuntimeError, OSError:
        return set()
    return set(font.get_charmap()) if ft2font.FaceFlags.SCALABLE in font.face_flags else set()


@cache
def _register_font(path: str) -> str:
    font_manager.fontManager.addfont(path)
    return ft2font.FT2Font(path).family_name


@cache
def _warn_missing_glyphs_once() -> None:
    logger.warning(
        "No installed font has all the characters of this plot, so some are drawn as boxes. "
        "Install Noto: on Debian or Ubuntu, `apt install fonts-noto-cjk fonts-noto-core`."
    )
