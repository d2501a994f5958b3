"""Questions with their contexts and answers, read and split."""

from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

from training.data.dataset import DataSource, InMemoryDataset, TaskFit
from training.data.splits import TRAIN, Fingerprint, compute_key
from training.data.text_files import clean_text
from training.tasks.qa.files import RawQuestion, make_question, read_questions
from training.tasks.qa.offsets import find_answer_span
from zoo.common.errors import InputError
from zoo.tasks.qa import QaRecipe

# With fewer distinct contexts, as when all questions are about one manual, the split key includes the question.
MIN_DISTINCT_CONTEXTS = 30


class Question(NamedTuple):
    question: str
    context: str
    spans: tuple[tuple[int, int], ...]  # the character offsets of each correct answer. Training uses the first.
    split: str | None
    location: str

    @property
    def answers(self) -> list[str]:
        return [self.context[start:end] for start, end in self.spans]


class QaDataset(InMemoryDataset[Question]):
    """The questions on one context stay in one split. The row order depends only on the content."""

    unit = "questions"

    def __init__(self, recipe: QaRecipe, sources: list[DataSource]) -> None:
        super().__init__(sources)
        self.repaired_count = 0
        self._unlocated: list[str] = []  # the locations of questions whose answers are not in their context
        compute_text_key = cache(lambda text: compute_key(clean_text(text).casefold()))
        rows = []
        origins = []
        fingerprints = [Fingerprint() for _ in sources]
        for origin, source in enumerate(sources):
            raw_rows = read_questions(source.path, recipe, self.report) if source.path else _read_examples(source)
            for row in filter(None, map(self._locate_answers, source.apply_split(raw_rows))):
                rows.append(row)
                origins.append(origin)
                answers = list(map(clean_text, row.answers))
                fingerprints[origin].add_record(repr((row.question, compute_text_key(row.context), answers, row.split)))
        if len(self._unlocated) > sum(bool(row.spans) for row in rows):
            raise InputError(
                f"{self._unlocated[0]} and most other rows have an answer that is not in their context. "
                "Each answer must be an excerpt. Select the columns with --set answer=NAME --set context=NAME."
            )
        context_keys = [compute_text_key(row.context) for row in rows]
        inputs = [compute_key(f"{compute_text_key(row.question)} {compute_text_key(row.context)}") for row in rows]
        keys = context_keys if len(set(context_keys)) >= MIN_DISTINCT_CONTEXTS else inputs
        rows = self.assign_splits(rows, keys, origins, fingerprints, inputs=inputs)
        self._first_example = next(
            (
                (f"{row.question} | {clean_text(row.context)}", format_answers(row))
                for row in rows
                if row.split == TRAIN
            ),
            None,
        )
        self.rows = sorted(rows, key=lambda row: (compute_text_key(row.context), row.question, row.spans))

    @property
    def task_fit(self) -> TaskFit:
        """Its answers are excerpts of their contexts. Another column, such as a title, may still look like labels."""
        return TaskFit.VERIFIED if any(row.spans for row in self.rows) else TaskFit.POSSIBLE

    def make_summary(self) -> dict[str, Any]:
        counts = {"unanswerable": sum(not row.spans for row in self.rows), "repaired": self.repaired_count}
        return super().make_summary() | {"answers": counts}

    def _locate_answers(self, row: RawQuestion) -> Question | None:
        """Return `row` with verified offsets, or else record why it is skipped."""
        if not (row.question and row.context.strip()):
            self.report.record_skipped_input(row.location, f"its {'context' if row.question else 'question'} is empty")
            return None
        spans = []
        for text, start in row.answers:
            if span := find_answer_span(row.context, text, start):
                spans.append(span)
                if start not in (None, span[0]):
                    self.repaired_count += 1
                    self.report.add_warning(row.location, f"answer_start {start} is repaired to {span[0]}")
        if row.answers and not spans:
            self._unlocated.append(row.location)
            reason = f"its answer '{clean_text(row.answers[0].text)[:60]}' is not in the context"
            self.report.record_skipped_input(row.location, reason)
            return None
        return Question(row.question, row.context, tuple(dict.fromkeys(spans)), row.split, row.location)


def format_answers(row: Question) -> str:
    return " | ".join(row.answers) or "(no answer)"


def _read_examples(source: DataSource) -> Iterator[RawQuestion]:
    expected_format = "(question, context, answer) or (question, context, answer, answer_start)"
    for (question, context, answers, *start), split, location in source.iterate_examples(expected_format, 3, 4):
        yield make_question(question, context, answers, start[0] if start else None, split, location)
