"""The signatures of visual question answering."""

from typing import Any

import tensorflow as tf

from zoo.common.ragged import get_row_lengths
from zoo.generation.beam_search import Hypotheses
from zoo.inference.pipeline import Outputs, make_signature, trace_function
from zoo.inference.vision_language_pipeline import VisionLanguagePipeline
from zoo.layers.decoder import Memory
from zoo.preprocessing.assertions import assert_condition, assert_text_size
from zoo.preprocessing.image_files import make_sample_images
from zoo.primitives.masks import count_tokens
from zoo.primitives.onnx_tracing import model_function
from zoo.storage.run_directory import RunDirectory
from zoo.tasks.vqa import VqaRecipe
from zoo.tasks.vqa.image_groups import NO_ROW, map_image_groups

MAX_IMAGES = 256  # of one request
EMPTY_QUESTION_MESSAGE = "The question is empty."
SINGLE_PHRASE = r"(?:[^.]|\.\d)+\."  # A text whose only period is its last character, apart from decimal points.


class VqaPipeline(VisionLanguagePipeline):
    """Image bytes and a question -> an answer. Rows with equal image bytes share one encoding."""

    def __init__(self, run: RunDirectory, recipe: VqaRecipe) -> None:
        super().__init__(run, recipe)
        [self.period_id] = self.tokenizer.tokenize_template(".")
        # Both signatures share these graphs.
        self.encode_images = trace_function(self.preprocessor.__call__, tf.TensorSpec([None], tf.string), inline=False)
        self.answer_features = trace_function(
            self._generate_answers,
            self.preprocessor.spec,
            tf.TensorSpec([None], tf.int32),
            tf.TensorSpec([None, None], tf.int32),
            inline=False,
        )
        self.signatures = {"serving_default": self._make_signature(False), "attend": self._make_signature(True)}

    def make_prompt_ids(self) -> list[int]:
        return self.prefix_ids

    def tokenize_questions(self, questions: tf.Tensor) -> tf.RaggedTensor:
        """string [N] -> the rest of each prompt after the image: the question, the instruction and the suffix."""
        instruction_ids = (
            [*self.tokenizer.tokenize_template("\n"), *self.instruction_ids] if self.instruction_ids else []
        )
        suffix_ids = tf.tile([[*instruction_ids, *self.suffix_ids]], (tf.size(questions), 1))
        return tf.concat([self.tokenizer.tokenize_prompt(questions), suffix_ids], axis=1)

    def pad_questions(self, token_ids: tf.RaggedTensor) -> tf.Tensor:
        """[N, (Q)] -> [N, Q], padded on the left."""
        return tf.reverse(tf.reverse(token_ids, [1]).to_tensor(self.tokenizer.special_ids.pad), [1])

    def make_sample_request(self) -> dict[str, list[Any]]:
        solid, gradient = make_sample_images()
        questions = ["What colour is it?", "Is the centre darker than the corners?", "Is this a photograph of a dog?"]
        return {"image_bytes": [solid, gradient, solid], "question": questions}

    def _make_signature(self, output_attentions: bool) -> Any:
        def answer_questions(image_bytes: tf.Tensor, question: tf.Tensor) -> Outputs:
            images, image_indices = tf.unique(image_bytes)
            question_ids = self._validate_questions(question, tf.size(image_bytes))
            message = f"A request may have {MAX_IMAGES} different images. Split it."
            with tf.control_dependencies([question_ids]):  # An invalid question fails before the slow encoder runs.
                features = self.encode_images(assert_condition(images, tf.size(images) <= MAX_IMAGES, message))
            outputs = dict(self.answer_features(features, image_indices, question_ids))
            answer_ids = outputs.pop("answer_ids")
            if output_attentions:
                outputs |= self._compute_image_attention(features, image_indices, question_ids, answer_ids)
            return outputs

        return make_signature(answer_questions, image_bytes=tf.string, question=tf.string)

    def _validate_questions(self, questions: tf.Tensor, image_count: tf.Tensor) -> tf.Tensor:
        """The padded ids of `questions`, if each has between 1 and `max_source_length` tokens."""
        limit = self.recipe.model["max_source_length"]
        length_message = f"A question is longer than max_source_length = {limit:,} tokens. Shorten it."
        count_message = "image_bytes and question must have the same number of rows."
        questions = assert_condition(questions, tf.size(questions) == image_count, count_message)
        token_ids = self.tokenize_questions(assert_text_size(questions, length_message))
        lengths = get_row_lengths(token_ids) - tf.size(self.tokenize_questions(tf.constant([""])).values)
        values = assert_condition(token_ids.values, lengths <= limit, length_message)
        return self.pad_questions(token_ids.with_values(assert_condition(values, lengths > 0, EMPTY_QUESTION_MESSAGE)))

    def _generate_answers(self, features: tf.Tensor, image_indices: tf.Tensor, question_ids: tf.Tensor) -> Outputs:
        """Answers from each image's `features`, and each row's image index [N] and padded question [N, Q]."""
        pad_id = self.tokenizer.special_ids.pad

        def generate_batch(images: tf.Tensor, rows: tf.Tensor) -> Outputs:
            max_lengths = tf.where(rows == NO_ROW, 0, self.recipe.search.max_length)
            batch_ids = self._gather_token_rows(question_ids, rows)
            hypotheses = self._generate_ids(tf.gather(features, images), batch_ids, max_lengths)
            token_ids, scores, has_ended = (x[:, 0] for x in hypotheses)
            answer_ids = self._remove_final_period(token_ids)
            return {"answer_ids": answer_ids, "score": tf.exp(scores), "truncated": ~has_ended}

        lengths = count_tokens(question_ids != pad_id)
        outputs = map_image_groups(generate_batch, image_indices, lengths, self.prefix_length)
        return outputs | {"answer": self.tokenizer.detokenize(outputs["answer_ids"])}

    def _compute_image_attention(
        self, features: tf.Tensor, image_indices: tf.Tensor, question_ids: tf.Tensor, answer_ids: tf.Tensor
    ) -> Outputs:
        def attend_batch(images: tf.Tensor, rows: tf.Tensor) -> Outputs:
            batch_ids = (self._gather_token_rows(token_ids, rows) for token_ids in (question_ids, answer_ids))
            outputs = self.convert_attended_ids(self._attend_to_image(tf.gather(features, images), *batch_ids))
            shape = (tf.size(rows), tf.shape(outputs["attention"])[1], self.grid_size, self.grid_size)
            return outputs | {"attention": tf.reshape(outputs["attention"], shape)}

        lengths = count_tokens(tf.concat([question_ids, answer_ids], axis=1) != self.tokenizer.special_ids.pad)
        return map_image_groups(attend_batch, image_indices, lengths, self.prefix_length)

    @model_function("generate")
    def _generate_ids(self, features: tf.Tensor, question_ids: tf.Tensor, max_lengths: tf.Tensor) -> Hypotheses:
        return self.generate_tokens(self._encode_prompts(features, question_ids), max_lengths, best_only=True)

    @model_function("attend")
    def _attend_to_image(self, features: tf.Tensor, question_ids: tf.Tensor, answer_ids: tf.Tensor) -> Outputs:
        return self.compute_attentions(self._encode_prompts(features, question_ids), answer_ids)

    def _encode_prompts(self, features: tf.Tensor, token_ids: tf.Tensor) -> Memory:
        max_length = tf.reduce_max(count_tokens(token_ids != self.tokenizer.special_ids.pad))
        return self.model.add_questions(self.model.encode(features), token_ids[:, -max_length:])

    def _gather_token_rows(self, token_ids: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
        selected = tf.gather(token_ids, tf.maximum(rows, 0))
        return tf.where(rows[:, None] == NO_ROW, self.tokenizer.special_ids.pad, selected)

    def _remove_final_period(self, token_ids: tf.Tensor) -> tf.Tensor:
        """The model ends even a single word with a period, as in "Pears."."""
        pad_id = self.tokenizer.special_ids.pad
        is_last = tf.range(tf.shape(token_ids)[1]) == count_tokens(token_ids != pad_id)[:, None] - 1
        is_phrase = tf.strings.regex_full_match(self.tokenizer.detokenize(token_ids), SINGLE_PHRASE)
        return tf.where(is_last & is_phrase[:, None] & (token_ids == self.period_id), pad_id, token_ids)
