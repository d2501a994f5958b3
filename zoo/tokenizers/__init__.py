"""Tokenizers as graph ops, behind the one interface in `tokenizer.py`."""
