"""Tagged sentences, read and split."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from training.data.dataset import DataSource, InMemoryDataset
from training.data.splits import TRAIN, Fingerprint, compute_key
from training.tasks.tagging.files import read_tagged_sentences
from training.tasks.tagging.tagged import TaggedSentence, are_bare_labels, format_line
from training.tasks.tagging.word_columns import parse_tagged_lists
from zoo.common.bio_tags import OUTSIDE, VERB, extract_spans
from zoo.common.errors import InputError
from zoo.tasks.tagging import TaggingRecipe


class TaggingDataset(InMemoryDataset[TaggedSentence]):
    """A sentence has one row per predicate. The row order depends only on the content."""

    unit = "sentences"

    def __init__(self, recipe: TaggingRecipe, sources: list[DataSource]) -> None:
        super().__init__(sources)
        rows = []
        origins = []
        fingerprints = [Fingerprint() for _ in sources]
        for origin, source in enumerate(sources):
            for row in source.apply_split(
                read_tagged_sentences(source.path, recipe, self.report)
                if source.path
                else self._read_in_memory_examples(source)
            ):
                rows.append(row)
                origins.append(origin)
                fingerprints[origin].add_record(f"{row.split} {format_line(row)}")
        self.has_predicates = any(row.predicate is not None for row in rows)
        for row in rows:
            if self.has_predicates and row.predicate is None and set(row.tags) != {OUTSIDE}:
                raise InputError(f"{row.location}: the sentence has no predicate, but other sentences have one.")
        keys = [compute_key(" ".join(row.words).casefold()) for row in rows]
        rows = self.assign_splits(rows, keys, origins, fingerprints)
        self._first_example = next(
            ((" ".join(row.words), " ".join(row.tags)) for row in rows if row.split == TRAIN), None
        )
        self.rows = sorted(rows, key=format_line)

    def get_queries(self, split: str | None) -> list[TaggedSentence]:
        """The rows that the model tags: one per predicate, or one per sentence for data without predicates."""
        return [row for row in self.get_split(split) if (row.predicate is not None) == self.has_predicates]

    def get_predicates(self, split: str | None) -> dict[tuple[str, ...], set[int]]:
        """Map each distinct sentence to the word indices of its predicates."""
        predicates: dict[tuple[str, ...], set[int]] = {}
        for row in self.get_split(split):
            predicates.setdefault(row.words, set()).update([] if row.predicate is None else [row.predicate])
        return predicates

    def count_examples(self, split: str | None) -> int:
        return len(self.get_queries(split))

    def make_summary(self) -> dict[str, Any]:
        labels = Counter(span.label for row in self.rows for span in extract_spans(row.tags))
        return super().make_summary() | {"spans": dict(labels.most_common())}

    def _read_in_memory_examples(self, source: DataSource) -> Iterator[TaggedSentence]:
        """If every sentence has exactly one B-V tag, that word is its predicate."""
        examples = list(source.iterate_examples("(words, tags)", 2))
        all_tags = [str(tag) for (_, tags), _, _ in examples if isinstance(tags, list | tuple) for tag in tags]
        has_bare_labels = are_bare_labels(all_tags, "data")
        rows = [
            row
            for (words, tags), split, location in examples
            for row in parse_tagged_lists(words, tags, location, split, self.report, has_bare_labels)
        ]
        has_predicates = not has_bare_labels and all(row.tags.count(f"B-{VERB}") == 1 for row in rows)
        return (row._replace(predicate=row.tags.index(f"B-{VERB}")) if has_predicates else row for row in rows)
