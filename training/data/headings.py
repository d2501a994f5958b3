"""Default headings of text columns, in order of priority and in the form that `normalize_heading` returns."""

TEXT = ["text", "sentence", "review", "reviewtext", "message", "tweet", "comment", "commenttext", "content", "body",
        "document", "description", "utterance", "question", "phrase", "ticket"]  # fmt: skip
PAIRS = [
    ("text", "secondtext"),
    ("text", "textpair"),
    ("text", "text2"),
    ("premise", "hypothesis"),
    ("question", "sentence"),
    *((name + first, name + second) for name in ("text", "sentence", "question") for first, second in ("12", "ab")),
]
