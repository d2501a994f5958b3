"""Fine-tuning a vision-language model on questions about images."""

from functools import cached_property
from pathlib import Path

import numpy as np
import tensorflow as tf

from training.common.console import report_skipped, track_progress
from training.core.task import SAMPLE_COUNT, Sample, Scores, Task, report_overlong_examples
from training.data.batches import BatchShape, Examples
from training.data.sequences import CHUNK_SIZE, PADDING_INDEX, Sequences
from training.data.splits import TEST, TRAIN, VALIDATION
from training.tasks.common.image_cache import ImageCache
from training.tasks.common.image_groups import group_texts
from training.tasks.common.images import read_valid_images
from training.tasks.vqa.dataset import ImageWithQuestions, Question, VqaDataset
from training.tasks.vqa.metrics import compute_answer_scores
from zoo.common.batching import iterate_batches
from zoo.common.errors import InputError
from zoo.storage.run_directory import RunDirectory
from zoo.tasks.vqa import VqaRecipe
from zoo.tasks.vqa.image_groups import MAX_GROUP_SIZE
from zoo.tasks.vqa.pipeline import VqaPipeline
from zoo.tasks.vqa.predictor import VisualAnswer, VisualAnswerer

DECODING_BATCH_SIZE = 16  # images


class VqaTask(Task):
    key_metric = "exact_match"
    recipe: VqaRecipe
    dataset: VqaDataset
    _cache: ImageCache | None = None

    def resolve_recipe(self, initial: RunDirectory | None) -> VqaRecipe:
        directory = self.recipe.image_directory
        return self.recipe.model_copy(
            update={"image_directory": directory and str(Path(directory).expanduser().resolve())}
        )

    def write_assets(self, run: RunDirectory, initial: RunDirectory | None) -> None:
        """The checkpoint's tokenizer covers every text, so a run has no assets of its own."""

    def make_training_examples(self, predictor: VisualAnswerer) -> Examples:
        # All images are read now, so that the run no longer depends on the user's files.
        self._prepare_images(predictor.live_pipeline, TRAIN, VALIDATION, TEST)
        _ = self._sample_images
        return self._make_examples(predictor.live_pipeline, TRAIN)

    def make_validation_examples(self, predictor: VisualAnswerer) -> Examples:
        return self._make_examples(predictor.live_pipeline, VALIDATION)

    def compute_scores(self, predictor: VisualAnswerer, split: str | None) -> Scores:
        if isinstance(predictor.pipeline, VqaPipeline):
            answers = self._answer_cached_images(predictor.pipeline, split)
            questions = _list_questions(self.dataset.get_split(split))
        else:
            answers, questions = self._answer_files(predictor, split)
        return compute_answer_scores(answers, [question.answers for question in questions])

    def make_samples(self, predictor: VisualAnswerer) -> list[Sample]:
        results = predictor([(content, image.questions[0].text) for image, content in self._sample_images])
        return [
            Sample(
                f"{Path(image.name).name}: {result.question}", result.answer, image.questions[0].answers[0], result.plot
            )
            for (image, _), result in zip(self._sample_images, results, strict=True)
        ]

    @cached_property
    def _sample_images(self) -> list[tuple[ImageWithQuestions, bytes]]:
        """The sample images and their bytes, kept in memory in case their files move."""
        return read_valid_images(self.dataset.get_split(VALIDATION)[:SAMPLE_COUNT])

    def _make_examples(self, pipeline: VqaPipeline, split: str) -> Examples:
        """An example is an image with several texts, each a question and its answer."""
        cache = self._prepare_images(pipeline, split)
        images = self.dataset.get_split(split)
        questions = _list_questions(images)
        tokenizer = pipeline.tokenizer
        answer_lengths = Sequences.from_texts((question.answers[0] for question in questions), tokenizer.encode).lengths
        max_answer_length = int(answer_lengths.max())

        def tokenize_texts(chunk: list[Question]) -> tf.RaggedTensor:
            prompts = pipeline.tokenize_questions(tf.constant([question.text for question in chunk]))
            answers = tokenizer.encode(tf.constant([question.answers[0] for question in chunk]))
            return tf.reverse(tf.concat([prompts, answers], axis=1), [1])  # Reversed, so that padding precedes it.

        texts = Sequences(map(tokenize_texts, iterate_batches(questions, CHUNK_SIZE)), tokenizer.special_ids.pad)
        groups = group_texts([len(image.questions) for image in images], texts.lengths, MAX_GROUP_SIZE)

        def load_batch(indices: np.ndarray, shape: BatchShape) -> dict[str, np.ndarray]:
            rows = groups.get_text_indices(indices, shape.targets)
            label_counts = np.where(rows == PADDING_INDEX, 0, answer_lengths[rows])
            return {
                "source": cache.load_batch([images[index] for index in groups.image_indices[indices]]),
                "text": texts.pad_rows(rows, shape.target_length)[0][:, ::-1],
                "target_mask": np.arange(min(shape.target_length, max_answer_length))[::-1] < label_counts[:, None],
            }

        shapes = groups.compute_shapes(texts.lengths, pipeline.prefix_length)
        return Examples(shapes, groups.gather_lengths(answer_lengths).sum(axis=1), load_batch)

    def _prepare_images(self, pipeline: VqaPipeline, *splits: str | None) -> ImageCache:
        """Caches the features of the `splits`. Unusable images and overlong questions are removed from the dataset."""
        self._cache = self._cache or ImageCache(pipeline.preprocessor)
        self._drop_overlong_questions(pipeline, self.dataset.get_split(*splits))
        errors = self._cache.add_images([image for image in self.dataset.get_split(*splits) if image.questions])
        report_skipped("unusable images", errors.values())
        self.dataset.images = [image for image in self.dataset.images if image.questions and image.digest not in errors]
        for split in splits[:2]:  # Training does not require a test split.
            self._require_examples(self.dataset.count_examples(split), split)
        return self._cache

    def _drop_overlong_questions(self, pipeline: VqaPipeline, images: list[ImageWithQuestions]) -> None:
        """Only a training answer has a limit: any other that exceeds it is scored as an error."""
        question_limit = self.recipe.model["max_source_length"]
        answer_limit = self.recipe.search.max_length
        questions = _list_questions(images)
        tokenizer = pipeline.tokenizer
        is_overlong = (
            Sequences.from_texts((row.text for row in questions), tokenizer.tokenize_prompt).lengths > question_limit
        )
        answer_lengths = Sequences.from_texts((row.answers[0] for row in questions), tokenizer.encode).lengths
        is_overlong |= (answer_lengths > answer_limit) & [
            image.split == TRAIN for image in images for _ in image.questions
        ]
        locations = [questions[index].location for index in np.flatnonzero(is_overlong)]
        report_overlong_examples(
            locations,
            len(questions) - len(locations),
            f"questions of over {question_limit:,} tokens, or with answers of over {answer_limit:,}",
            "Raise the limits with --set max_source_length=N or --set max_length=N.",
        )
        flags = iter(is_overlong)
        for image in images:
            image.questions = [question for question in image.questions if not next(flags)]

    def _require_examples(self, count: int, split: str | None) -> None:
        if not count:
            suffix = f" in the {split} split" if split else ""
            raise InputError(f"{self.dataset.name}: every image is missing or corrupt{suffix}.")

    def _answer_cached_images(self, pipeline: VqaPipeline, split: str | None) -> list[str]:
        cache = self._prepare_images(pipeline, split)
        answers = []
        with track_progress("Answering", self.dataset.count_examples(split)) as advance_progress:
            for images in iterate_batches(self.dataset.get_split(split), DECODING_BATCH_SIZE):
                image_indices = [index for index, image in enumerate(images) for _ in image.questions]
                token_ids = pipeline.tokenize_questions(tf.constant([row.text for row in _list_questions(images)]))
                inputs = (cache.load_batch(images), tf.constant(image_indices), pipeline.pad_questions(token_ids))
                answers += [answer.decode() for answer in pipeline.answer_features(*inputs)["answer"].numpy()]
                advance_progress(len(image_indices))
        return answers

    def _answer_files(self, predictor: VisualAnswerer, split: str | None) -> tuple[list[str], list[Question]]:
        images = self.dataset.get_split(split)
        pairs = [(image.image, question.text) for image in images for question in image.questions]
        answers = []
        questions = []
        errors = []
        with track_progress("Answering", len(pairs)) as advance_progress:
            results = predictor.stream_results(pairs, attention=False)
            for question, result in zip(_list_questions(images), results, strict=True):
                if isinstance(result, VisualAnswer):
                    answers.append(result.answer)
                    questions.append(question)
                else:
                    errors.append(f"{question.location}: {result}")
                advance_progress(1)
        report_skipped("unusable questions", errors)
        self._require_examples(len(answers), split)
        return answers, questions


def _list_questions(images: list[ImageWithQuestions]) -> list[Question]:
    return [question for image in images for question in image.questions]
