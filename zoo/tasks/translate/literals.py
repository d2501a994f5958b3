"""Parts of a text that a translation must copy, such as URLs and placeholders, in graph ops."""

import tensorflow as tf

SUFFIXES = "com|org|net|edu|gov|io|co|de|fr|uk|eu|pdf|txt|csv|json|xml|html?|png|jpe?g|zip|docx?|xlsx?|py|js|md|log|exe"
URL_END = r"""[^\s<>"]*[^\s<>".,;:!?)\]'’”]"""
CODED_PART = r"[A-Za-z]*\d[A-Za-z\d]*"
SPACED_NUMBER = r"\d{1,3}(?: \d{3})+(?:[.,]\d+)?"
PATTERNS = {
    "placeholder": r"\[\d+\]",
    "code": r"`[^`]+`",
    "tag": r"</?[A-Za-z][^<>]*>|&#?\w+;",
    "template field": r"\$?\{+[^{}]*\}+|\$[A-Z_]{2,}\b|%(?:\(\w+\)|\d+\$)?[-+#]?\d*(?:\.\d+)?l{0,2}(?:[sdifux]\b|@)",
    "url": rf"\b(?:[A-Za-z][\w+.-]*://|www\.){URL_END}",
    "email": r"[\pL\pN_.+-]+@[\pL\pN-]+(?:\.[\pL\pN-]+)+",
    "path": rf"\b[A-Z]:\\{URL_END}|\B[~.]*/[\w.-]+/{URL_END}",
    "host or file": rf"\b[\w-]+(?:\.[\w-]+)*\.(?:{SUFFIXES})\b(?:/{URL_END})?",
    "handle": r"\B[@#][\pL\pN_]+(?:-[\pL\pN_]+)*",
    "emoji": r"(?:[#*\d]\x{FE0F}?\x{20E3}|[\p{So}\x{1F3FB}-\x{1F3FF}\x{1FA70}-\x{1FAFF}\x{FE0F}\x{200D}])+",
    # snake_case, camelCase, ORD-2027-00481, A77, 1Z999AA1. Not `21st`, `1990s`, `10km` or `mid-2019`.
    "identifier": rf"\b(?:\w+_\w+|[a-z]+[A-Z]\w*|(?:(?:[A-Z]+-)+\d|[A-Za-z]+\d|\d+[A-Za-z]+\d)[A-Za-z\d]*"
    rf"(?:[-./]{CODED_PART}|-[A-Z]{{2,}}\b)*)",
    "number": rf"\b{SPACED_NUMBER}\b|\+?\d+(?:[.,/-]\d+)+",
}
INTEGER = r"\d{3,}"  # A shorter one may be translated as a word, or converted to 24-hour time.
LOCALIZED_NUMBER = SPACED_NUMBER + r"|\d+[.,]\d+|\d{1,3}(,\d{3})+(\.\d+)?|\d{1,3}(\.\d{3})+(,\d+)?"
# A literal and the text after it: "100 percent" may become one word, and "5.30pm" may become "17.30 Uhr".
REWRITABLE = r"(?i)(?:1000? \pL|\d\d?\.\d\d ?[ap]\.?m\b).*"
PLACEHOLDER = "[1]"  # T5 copies this form, and inflects the words around it well.
JOIN_MARKER = "\x02"  # It marks a side of a literal that had no space between it and a word.


class Literals:
    """The literals of N sentences.

    Args:
        has_placeholders: whether the vocabulary can encode `PLACEHOLDER`. If not, masking deletes a literal.
    """

    def __init__(self, sentences: tf.Tensor, has_placeholders: bool = True) -> None:
        self.pattern = "|".join([*PATTERNS.values(), INTEGER] if has_placeholders else PATTERNS.values())
        self.has_placeholders = has_placeholders
        self.sentence_count = tf.size(sentences)
        self.parts = _Parts(sentences, self.pattern)
        self.counts = tf.math.unsorted_segment_sum(tf.ones_like(self.parts.rows), self.parts.rows, self.sentence_count)
        self.has_words = tf.strings.regex_full_match(self.parts.replace_matches(""), r".*\pL.*")

    def find_incomplete_rows(self, translations: tf.Tensor) -> tf.Tensor:
        """bool [N]: whether each translation lacks a literal of its source."""
        return self._reduce_any(self._find_missing_literals(translations))

    def append_missing_literals(self, translations: tf.Tensor) -> tf.Tensor:
        return self._append_literals(translations, self._find_missing_literals(translations))

    def find_dropped_placeholders(self, translations: tf.Tensor) -> tf.Tensor:
        """bool [N]: whether each translation of a masked sentence lacks one of its placeholders."""
        return self._reduce_any(self._match_placeholders(translations)[2])

    def mask_sentences(self) -> tf.Tensor:
        """The sentences with `[1]`, `[2]` and so on in place of their literals."""
        placeholders = "[" + tf.as_string(self.parts.ranks + 1) + "]" if self.has_placeholders else ""
        left, right = self._find_attached_sides()
        masked = self.parts.replace_matches(tf.where(left, " ", "") + placeholders + tf.where(right, " ", ""))
        return tf.strings.strip(tf.strings.regex_replace(masked, " +", " "))

    def restore_literals(self, translations: tf.Tensor) -> tf.Tensor:
        """Replaces the placeholders in `translations` [N] with their literals, and appends any that were omitted."""
        placeholders, indices, is_omitted = self._match_placeholders(translations)
        left, right = self._find_attached_sides()
        marked = tf.where(left, JOIN_MARKER, "") + self.parts.matches + tf.where(right, JOIN_MARKER, "")
        restored = placeholders.replace_matches(tf.gather(tf.concat([marked, [""]], axis=0), indices))
        return tf.strings.strip(
            tf.strings.regex_replace(self._append_literals(restored, is_omitted), f" *{JOIN_MARKER}+ *", "")
        )

    def _find_missing_literals(self, translations: tf.Tensor) -> tf.Tensor:
        """bool [M]. A number may change its separators, and a translation may rewrite a round number or a time."""
        translated = _Parts(translations, self.pattern)
        rows = tf.concat([self.parts.rows, translated.rows], axis=0)
        literals = tf.concat([self.parts.matches, translated.matches], axis=0)
        is_number = tf.strings.regex_full_match(literals, LOCALIZED_NUMBER)
        literals = tf.where(is_number, tf.strings.regex_replace(literals, "[., ]", ""), literals)
        keys, key_ids = tf.unique(tf.as_string(rows) + " " + literals)
        signs = tf.concat([tf.ones_like(self.parts.rows), -tf.ones_like(translated.rows)], axis=0)
        deficits = tf.math.unsorted_segment_sum(signs, key_ids, tf.size(keys))
        source_key_ids = key_ids[: tf.size(self.parts.rows)]
        # If a translation has only some copies of a repeated literal, just the missing number of them are lost.
        is_missing = _count_earlier_duplicates(source_key_ids) < tf.gather(deficits, source_key_ids)
        return is_missing & ~tf.strings.regex_full_match(self.parts.matches + self.parts.get_neighbors(1), REWRITABLE)

    def _match_placeholders(self, translations: tf.Tensor) -> tuple[_Parts, tf.Tensor, tf.Tensor]:
        """The placeholders, the index of each one's literal or else M, and which of the M literals have none."""
        placeholders = _Parts(translations, r"\[\d{1,6}\]")
        ranks = tf.strings.to_number(tf.strings.regex_replace(placeholders.matches, r"\D", ""), tf.int32) - 1
        is_valid = (ranks >= 0) & (ranks < tf.gather(self.counts, placeholders.rows))
        total = tf.size(self.parts.matches)
        indices = tf.gather(tf.cumsum(self.counts, exclusive=True), placeholders.rows) + ranks
        indices = tf.where(is_valid, indices, total)
        is_omitted = tf.math.unsorted_segment_sum(tf.ones_like(indices), indices, total + 1)[:-1] == 0
        return placeholders, indices, is_omitted

    def _append_literals(self, translations: tf.Tensor, is_selected: tf.Tensor) -> tf.Tensor:
        suffixes = tf.where(is_selected, " " + self.parts.matches, "")
        return translations + tf.strings.unsorted_segment_join(suffixes, self.parts.rows, self.sentence_count)

    def _reduce_any(self, flags: tf.Tensor) -> tf.Tensor:
        """bool [M] by literal -> bool [N] by sentence."""
        return tf.math.unsorted_segment_sum(tf.cast(flags, tf.int32), self.parts.rows, self.sentence_count) > 0

    def _find_attached_sides(self) -> tuple[tf.Tensor, tf.Tensor]:
        """Whether each literal directly follows a word or another literal, and whether a word directly follows it."""
        before = self.parts.get_neighbors(-1)
        left = tf.strings.regex_full_match(before, r".*[\pL\pN]") | ((before == "") & (self.parts.ranks > 0))
        return left, tf.strings.regex_full_match(self.parts.get_neighbors(1), r"[\pL\pN].*")


def _count_earlier_duplicates(ids: tf.Tensor) -> tf.Tensor:
    """[M]: for each id, how many times it occurs at a lower index."""
    order = tf.argsort(ids, stable=True)
    sorted_ids = tf.gather(ids, order)
    counts = tf.range(tf.size(ids)) - tf.searchsorted(sorted_ids, sorted_ids)
    return tf.gather(counts, tf.math.invert_permutation(order))


class _Parts:
    """Texts [N] split around the M matches of a pattern. Their parts alternate: text, match, text."""

    def __init__(self, texts: tf.Tensor, pattern: str) -> None:
        parts = tf.strings.split(tf.strings.regex_replace(texts, pattern, "\x01\\0\x01"), "\x01")
        self.text_count = tf.size(texts)
        self.values = parts.values
        self.part_rows = tf.cast(parts.value_rowids(), tf.int32)
        positions = tf.range(tf.size(self.values)) - tf.gather(tf.cast(parts.row_starts(), tf.int32), self.part_rows)
        self.indices = tf.cast(tf.where(positions % 2 == 1)[:, 0], tf.int32)
        self.matches = tf.gather(self.values, self.indices)  # [M]
        self.rows = tf.gather(self.part_rows, self.indices)  # [M], the text that has each match
        self.ranks = tf.gather(positions, self.indices) // 2  # [M], its index within that text

    def get_neighbors(self, offset: int) -> tf.Tensor:
        return tf.gather(self.values, self.indices + offset)

    def replace_matches(self, replacements: tf.Tensor | str) -> tf.Tensor:
        replacements = tf.broadcast_to(replacements, tf.shape(self.indices))
        values = tf.dynamic_stitch([tf.range(tf.size(self.values)), self.indices], [self.values, replacements])
        return tf.strings.unsorted_segment_join(values, self.part_rows, self.text_count)
