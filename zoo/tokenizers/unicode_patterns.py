"""Character classes for word splitting, valid both in RE2 and in the `regex` module."""

LETTER = r"[\pL\pN\pM_]"
# A character of a script that has no spaces between words.
UNSPACED_CHARACTER = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Khmer}\p{Lao}\p{Myanmar}]"
# The characters that BERT's tokenizer separates, as the content of an RE2 character class.
IDEOGRAPHS = r"\x{3400}-\x{4DBF}\x{4E00}-\x{9FFF}\x{F900}-\x{FAFF}\x{20000}-\x{2CEAF}\x{2F800}-\x{2FA1F}"
WHITESPACE = r"[\s\p{Z}\p{Cc}\x{FEFF}]"  # for RE2 only; includes control characters
