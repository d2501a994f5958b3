"""Splitting texts into lines and sentences, and joining the sentences' results, in graph ops."""

import tensorflow as tf

from zoo.common.ragged import compute_row_offsets
from zoo.tokenizers.normalization import normalize_text

CLOSING_MARKS = r"""["'”’»«“)\]」』）]"""
ABBREVIATIONS = (
    "Mrs?|Ms|Dr|Prof|St|Jr|Sr|Mt|Gen|Col|Capt|Lt|Sgt|Rev|Sen|Gov|Rep|Pres|Hr|Fr|Nr|Mme|Mlle|Sra"
    "|Tues?|Thu(?:rs?)?|Fri|vs|cf|bzw|ca|approx"
)
MONTHS = "Januar|Februar|März|April|Mai|Juni|Juli|August|September|Oktober|November|Dezember|Jahrhundert"
# RE2 cannot look ahead or back, so every candidate boundary becomes a line break, and the false ones are reverted.
BOUNDARY_RULES = {rf"([.!?…؟।]+{CLOSING_MARKS}*(?:</\w+>)*) ": "\\1\n", rf"([。！？]+{CLOSING_MARKS}*) ?": "\\1\n"}
FALSE_BOUNDARIES = (
    rf"((?:^|[\s(])(?:(?i:{ABBREVIATIONS})|[^\PLI]|(?:\pL\.)+\pL)\.)\n()",  # Dr. Lee, J. Smith, e.g. this
    rf"((?:{CLOSING_MARKS}|\.\.|…|\d\.|\b(?:etc|Inc|Ltd|Co)\.))\n(\p{{Ll}})",  # "Stop!" he said
    rf"(\d\.)\n({MONTHS})",  # am 3. Oktober
    r"(\b(?:\p{Lu}\p{Ll}{1,3}|pp|ext|no)\.)\n([\d\p{Ll}])",  # Jan. 5, Fig. 2, Dept. of Health
    r"(\b(?:Mon|Wed|Sat|Sun)\.)\n(\p{Lu}\p{Ll}+\.? \d)",  # Mon. Jan. 5
    r"((?:^|\n)[^\pL\n]*)\n()",  # A list item's number is not a sentence.
)
LINE_BREAK = r"(?:\r\n|[\n\r\x{2028}\x{2029}])"
# A long line without closing punctuation, before a lower-case word, was wrapped in the middle of a sentence.
WRAPPED_LINE = r"([^\n]{60}[\pL\pN,])[ \t]*\r?\n[ \t]*(\p{Ll}[\pL,])"
LIST_MARKER = r"(?:[-*+•–◦▪>]|#{1,6}|\d{1,3}[.)]|[a-z]\)|\[[ x]\])\s"


def split_lines(texts: tf.Tensor, has_list_markers: bool) -> tuple[tf.RaggedTensor, tf.Tensor]:
    """Raw texts [B] -> normalized lines [B, (lines)], and the line breaks, indentation and markers before each."""
    texts = tf.strings.regex_replace(tf.where(normalize_text(texts) == "", "", texts), r"\x01", " ")
    texts = tf.strings.regex_replace(texts, WRAPPED_LINE, r"\1 \2")
    prefix_pattern = rf"(?:\s|{LIST_MARKER})*" if has_list_markers else r"\s*"
    # A leading line break lets the same pattern match the first line's prefix.
    parts = tf.strings.split(tf.strings.regex_replace("\n" + texts, LINE_BREAK + prefix_pattern, "\x01\\0\x01"), "\x01")
    lines = parts[:, 2::2]
    prefixes = parts[:, 1::2].values
    is_first = tf.range(tf.size(prefixes, tf.int64)) == tf.gather(lines.row_starts(), lines.value_rowids())
    prefixes = tf.where(is_first, tf.strings.substr(prefixes, 1, -1), prefixes)
    return lines.with_values(normalize_text(lines.values)), prefixes


def split_sentences(text: tf.Tensor) -> tf.RaggedTensor:
    """Normalized texts [B] -> [B, (sentences)]. A blank text is one blank sentence."""
    for pattern, rewrite in BOUNDARY_RULES.items():
        text = tf.strings.regex_replace(text, pattern, rewrite)
    for pattern in (FALSE_BOUNDARIES[0], *FALSE_BOUNDARIES):  # Initials overlap, so that rule runs twice.
        text = tf.strings.regex_replace(text, pattern, r"\1 \2")
    # A segment that has only punctuation joins the previous sentence.
    text = tf.strings.regex_replace(text, r"\n([^\pL\pN\n]*)(\n|$)", r" \1\2")
    return tf.strings.split(tf.strings.strip(text), "\n")


class SentenceJoiner:
    """Merges the results of N sentences into those of their B texts.

    Args:
        sentences: [L, (sentences)], by line.
        lines, prefixes: the outputs of `split_lines`.
    """

    def __init__(self, sentences: tf.RaggedTensor, lines: tf.RaggedTensor, prefixes: tf.Tensor) -> None:
        self.prefixes = prefixes
        self.line_ids = tf.cast(sentences.value_rowids(), tf.int32)
        self.line_text_ids = tf.cast(lines.value_rowids(), tf.int32)
        self.text_ids = tf.gather(self.line_text_ids, self.line_ids)
        self.text_count = tf.cast(lines.nrows(), tf.int32)

    def sum_by_text(self, values: tf.Tensor) -> tf.Tensor:
        return tf.math.unsorted_segment_sum(values, self.text_ids, self.text_count)

    def join_sentences(self, sentences: tf.Tensor) -> tf.Tensor:
        """[N, ...] -> [B, ...], with a space between two sentences unless their script has none."""
        joined = tf.strings.unsorted_segment_join(sentences, self.line_ids, tf.size(self.prefixes), "\n")
        joined = tf.strings.regex_replace(joined, rf"([。！？]{CLOSING_MARKS}*)\n", r"\1")
        lines = tf.strings.strip(tf.strings.regex_replace(joined, r"\n+", " "))
        prefixes = self.prefixes if sentences.shape.rank == 1 else self.prefixes[:, None]
        return tf.strings.unsorted_segment_join(prefixes + lines, self.line_text_ids, self.text_count)

    def join_characters(self, characters: tf.Tensor) -> tf.Tensor:
        """[N] -> [B], without a separator."""
        return tf.strings.unsorted_segment_join(characters, self.text_ids, self.text_count)

    def join_tokens(self, tokens: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
        """[N, T] -> [B, T'], padded with empty strings."""
        rows = tf.RaggedTensor.from_tensor(tokens, tf.cast(lengths, tf.int64))
        joined = tf.RaggedTensor.from_row_lengths(rows.values, self.sum_by_text(lengths), validate=False)
        return joined.to_tensor("", shape=tf.stack([self.text_count, self._compute_max_length(lengths)]))

    def join_attention(self, weights: tf.Tensor, query_lengths: tf.Tensor, key_lengths: tf.Tensor) -> tf.Tensor:
        """[N, ..., T, S] -> [B, ..., T', S'], block-diagonal with a block for each sentence."""
        head_axes = range(1, weights.shape.rank - 2)
        weights = tf.transpose(weights, (0, len(head_axes) + 1, len(head_axes) + 2, *head_axes))
        mask = tf.sequence_mask(query_lengths)[:, :, None] & tf.sequence_mask(key_lengths)[:, None]
        indices = tf.cast(tf.where(mask), tf.int32)
        sentence, query, key = tf.unstack(indices, axis=1)
        query += tf.gather(compute_row_offsets(query_lengths, self.text_ids), sentence)
        key += tf.gather(compute_row_offsets(key_lengths, self.text_ids), sentence)
        shape = [self.text_count, self._compute_max_length(query_lengths), self._compute_max_length(key_lengths)]
        joined = tf.scatter_nd(
            tf.stack([tf.gather(self.text_ids, sentence), query, key], axis=1),
            tf.gather_nd(weights, indices),
            [*shape, *(tf.shape(weights)[axis + 2] for axis in head_axes)],
        )
        return tf.transpose(joined, (0, *(axis + 2 for axis in head_axes), 1, 2))

    def _compute_max_length(self, lengths: tf.Tensor) -> tf.Tensor:
        return tf.maximum(tf.reduce_max(self.sum_by_text(lengths)), 1)
