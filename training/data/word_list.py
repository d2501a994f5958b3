"""A model's word vocabulary and its initial embeddings."""

from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from training.common.console import log_message
from training.data.bert_vectors import extract_bert_vectors
from training.data.word_vectors import casefold_words, iterate_words, read_vectors
from zoo.common.batching import iterate_batches
from zoo.common.errors import InputError
from zoo.storage import hub
from zoo.storage.run_directory import WORDS_FILE, RunDirectory, read_record


class WordList:
    """Requires the recipe setting `word_vectors`, and the model settings `embedding` and `frozen_words`."""

    def __init__(self, recipe: Any) -> None:
        self.recipe = recipe

    @cached_property
    def vectors_path(self) -> Path | None:
        name = self.recipe.word_vectors
        if name.startswith(hub.PREFIX):
            return extract_bert_vectors(name, self.recipe.model["embedding"])
        if not name and self.recipe.model["frozen_words"]:
            raise InputError("frozen_words = true would freeze random embeddings. Set word_vectors too.")
        return Path(name).expanduser() if name else None

    def select_words(self, words: Iterable[str], initial: RunDirectory | None) -> list[str]:
        """Return `initial`'s vocabulary, or else the most frequent of `words`. A pretrained backbone has none."""
        if self.recipe.pretrained:
            return []
        if initial:
            return list(read_record(initial.path / WORDS_FILE, "words")["words"])
        counts = Counter(chain.from_iterable(map(casefold_words, iterate_batches(words, 100_000))))
        # Words that occur once map to the unknown token, so that its embedding is trained.
        vocabulary = [word for word, count in counts.most_common() if count > 1]
        if self.vectors_path:
            file_words = iterate_words(self.vectors_path, self.recipe.model["embedding"])
            pretrained_words = dict.fromkeys(islice(file_words, 1_000_000))
            shared_words = (word for word in counts if word in pretrained_words)
            vocabulary = list(dict.fromkeys(chain(vocabulary, shared_words, pretrained_words)))
        return vocabulary[: self.recipe.vocabulary_size]

    def initialize_embeddings(self, pipeline: Any) -> None:
        if not self.recipe.pretrained and self.vectors_path:
            ids = pipeline.tokenizer.vocabulary
            vectors = read_vectors(self.vectors_path, self.recipe.model["embedding"], set(ids))
            pipeline.model.words.assign_vectors([ids[word] for word in vectors], np.stack(list(vectors.values())))
            log_message(f"{len(vectors):,} of {len(ids):,} words are initialized from {self.recipe.word_vectors}.")
