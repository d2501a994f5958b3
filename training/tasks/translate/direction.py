"""Selection of the source and the target among a dataset's languages, columns or keys."""

import re
from collections.abc import Sequence
from itertools import product

from training.data.tables import normalize_heading
from zoo.common.errors import make_unknown_name_error
from zoo.tasks.translate import Direction

ROLES = [
    ("source", "target"), ("src", "tgt"), ("src", "trg"), ("input", "output"),
    ("input", "target"), ("question", "answer"), ("prompt", "completion"),
    ("prompt", "response"), ("article", "summary"), ("article", "highlights"), ("document", "summary"),
    ("text", "summary"), ("text", "translation"), ("original", "translation"), ("source", "translation"),
    ("input", "response"), ("context", "response"), ("instruction", "output"), ("instruction", "response"),
]  # fmt: skip
ROLE_NAMES = {name for pair in ROLES for name in pair}
SOURCE_NAMES = ("source", "src")
TARGET_NAMES = ("target", "tgt", "translation")
ENGLISH = ("en", "eng", "english")
# These names distinguish a header from a data row. Any other name can be set as `source` or `target`.
LANGUAGES = {
    *ENGLISH,
    *"ar cs da de el es fa fi fr hi hu it ja ko nl pl pt ro ru sv th tr uk vi zh cmn deu fra jpn rus spa".split(),  # noqa: SIM905
    *"arabic chinese czech deutsch dutch french german hindi italian japanese korean polish".split(),  # noqa: SIM905
    *"portuguese russian spanish swedish turkish ukrainian vietnamese".split(),  # noqa: SIM905
}


def _normalize_side_name(cell: str) -> str:
    """Normalize `english_sentence`, `text_english` and `English` to `english`, and `Source (EN)` to `source`."""
    words = _split_words(cell)
    roles = ROLE_NAMES.intersection(words)
    if len(roles) == 1 and len(words) > 1:
        return roles.pop()
    if languages := [word for word in words if word in LANGUAGES]:
        return languages[0]
    match = re.fullmatch(r"(?:text|sentence)?(.+?)(?:texts?|sentences?)?", normalize_heading(cell))
    return match[1] if match and match[1] in LANGUAGES | ROLE_NAMES else normalize_heading(cell)


def _split_words(cell: str) -> list[str]:
    """Split a heading that consists of a role and a language, or of a locale such as en-US. Otherwise return []."""
    cell = re.sub(r"(?<![^\W_])([a-z]{2})[-_][A-Z]{2}\b", r"\1", cell)
    words = [word for word in re.findall(r"[^\W_]+", cell.casefold()) if word not in ("text", "sentence", "segment")]
    is_known = set(words) <= LANGUAGES | ROLE_NAMES and len(LANGUAGES.intersection(words)) == 1
    return words if is_known else []


def is_header(cells: list[str], direction: Direction) -> bool:
    names = {_normalize_side_name(cell) for cell in cells} - {""}
    configured_names = {
        _normalize_side_name(side) for side in (*direction.source.split("+"), direction.target) if not side.isdecimal()
    }
    known_names = names & {*LANGUAGES, *SOURCE_NAMES, *TARGET_NAMES}
    return len(names) > 1 and bool(
        names & configured_names or len(known_names) > 1 or any(map(names.issuperset, ROLES))
    )


def select_direction(names: list[str], direction: Direction, default: Sequence[str] = ()) -> tuple[int, int] | None:
    """Return the indices in `names` of the source and the target, or None if they are ambiguous.

    A side that is unset in `direction` is inferred from `default`, from role names such as question and answer,
    or as English for the source and the only other language for the target.
    """
    shortened = {_normalize_side_name(name) for name in names if _normalize_side_name(name) != normalize_heading(name)}
    # If there is a column `source_text`, the column `source` is metadata.
    headings = ["" if normalize_heading(name) in shortened else _normalize_side_name(name) for name in names]
    source = _find_side_index(direction.source, names, headings)
    target = _find_side_index(direction.target, names, headings)
    candidates = _list_candidate_pairs(headings, default, has_known_side=(source, target) != (None, None))
    for first, second in [(source, target), *candidates]:
        if first is None or second is None or first == second:
            continue
        if source in (None, first) and target in (None, second):
            return first, second
    return None


def _find_side_index(side: str, names: list[str], headings: list[str]) -> int | None:
    """Resolve the setting `side`, a name or a one-based number, to an index in `names`. Return None if it is unset."""
    normalized_side = normalize_heading(side)
    normalized_names = [normalize_heading(name) for name in names]
    if normalized_side and normalized_side in normalized_names:
        return normalized_names.index(normalized_side)
    if side and _normalize_side_name(side) in headings:
        return headings.index(_normalize_side_name(side))
    if word_matches := [index for index, name in enumerate(names) if normalized_side in _split_words(name)]:
        return word_matches[0]
    if side.isdecimal() and 1 <= int(side) <= len(names):
        return int(side) - 1
    if side:
        raise make_unknown_name_error("language or column", side, names)
    return None


def _list_candidate_pairs(headings: list[str], default: Sequence[str], has_known_side: bool) -> list[tuple[int, int]]:
    """List the plausible (source, target) indices in `headings`, in order of priority."""
    languages = [name for name in headings if name in LANGUAGES]
    sides = headings if len(headings) == 2 else languages
    permutations = list(product(sides, repeat=2)) if len(sides) == 2 else []
    # Role names take precedence: the source of `de,source` is `source`, and that of `target,en` is `en`.
    role_pairs = [
        (source, target) for source, target in permutations if source in SOURCE_NAMES or target in TARGET_NAMES
    ]
    english_pairs = [(source, target) for source, target in permutations if source in ENGLISH]
    pairs = [tuple(default), *ROLES, *role_pairs, *english_pairs]
    if has_known_side:  # A reversed pair then determines the other side too.
        pairs += [pair[::-1] for pair in pairs] + permutations
        for english, other in product(ENGLISH, filter(None, headings)):
            pairs += [(other, english), (english, other)]
    return [(headings.index(pair[0]), headings.index(pair[1])) for pair in pairs if pair and set(pair) <= set(headings)]
