"""The tagger's signatures."""

from typing import Any

import tensorflow as tf

from zoo.common.bio_tags import OUTSIDE, VERB
from zoo.common.ragged import gather_rows, get_row_lengths, pad_ragged, pad_rows
from zoo.common.types import NO_PREDICATE
from zoo.families.labels import read_token_tags
from zoo.generation.viterbi import decode_valid_tags
from zoo.inference.length_buckets import map_encoder_batches
from zoo.inference.pipeline import Outputs, Pipeline, make_signature, trace_function
from zoo.inference.text_preprocessors import MASK_SPEC, make_text_preprocessor
from zoo.preprocessing.assertions import assert_condition, assert_output_size, assert_text_size, get_max_length
from zoo.primitives.masks import count_tokens, zero_padded_rows
from zoo.primitives.onnx_tracing import model_function
from zoo.storage.run_directory import WORDS_FILE, RunDirectory
from zoo.tasks.tagging import TaggingRecipe
from zoo.tasks.tagging.spans import find_spans, repair_bio_tags
from zoo.tokenizers.normalization import split_at_spaces
from zoo.tokenizers.pre_tokenizer import split_words


class TaggingPipeline(Pipeline):
    """Words separated by spaces, and a predicate's index -> a tag for each word. A plain tagger takes no predicate."""

    recipe: TaggingRecipe
    pretrained: Any

    def __init__(self, run: RunDirectory, recipe: TaggingRecipe) -> None:
        super().__init__(run, recipe)
        asset = self.read_asset(WORDS_FILE, "tags", "has_predicates")
        self.has_trained_tags = asset is not None
        self.labels = asset["tags"] if asset else read_token_tags(self.pretrained.config)
        self.has_predicates = bool(asset and asset["has_predicates"])
        self.preprocessor = make_text_preprocessor(run, recipe)
        self.tokenizer = self.preprocessor.tokenizer
        self.model = self.make_model(tags=len(self.labels), vocabulary_size=self.preprocessor.word_vocabulary_size)
        input_specs = self.preprocessor.input_specs | {"predicate": tf.TensorSpec([None], tf.int32)}
        self.build_model({name: tuple(spec.shape) for name, spec in input_specs.items()})

        # The signatures share these, so that each is traced once.
        text_spec = tf.TensorSpec([None], tf.string)
        logits_spec = tf.TensorSpec([None, None, len(self.labels)])
        self.encode_sentences = trace_function(self.preprocessor.encode, text_spec)
        self.compute_logits = trace_function(lambda inputs: self._tag_words(inputs)["logits"], input_specs)
        self.decode_tags = trace_function(self._decode_tags, logits_spec, MASK_SPEC)
        self._traced_tag_frames = trace_function(self._tag_frames, text_spec, MASK_SPEC)

        dtypes = {"sentence": tf.string} | ({"predicate": tf.int32} if self.has_predicates else {})
        self.signatures = {
            "serving_default": make_signature(
                lambda sentence, predicate=None: self.tag_sentences(sentence, predicate), **dtypes
            ),
            "attend": make_signature(
                lambda sentence, predicate=None: self.tag_sentences(sentence, predicate, output_attentions=True),
                **dtypes,
            ),
            "spans": make_signature(self.extract_spans, text=tf.string),
        }
        if self.has_predicates:
            self.signatures["find_predicates"] = make_signature(self.find_predicates, sentence=tf.string)
            self.signatures["frames"] = make_signature(self.find_frames, sentence=tf.string)

    def tag_sentences(
        self, sentence: tf.Tensor, predicate: tf.Tensor | None = None, output_attentions: bool = False
    ) -> Outputs:
        sentence, lengths, token_counts = self._measure_sentences(sentence)
        if predicate is None:
            predicate = tf.fill(tf.shape(sentence), NO_PREDICATE)
        else:
            is_valid = (predicate >= 0) & (predicate < tf.maximum(lengths, 1))
            message = "A predicate index is out of range. Word indices start at 0."
            predicate = assert_condition(predicate, is_valid, message)
        if output_attentions:
            heads = self.model.head_count
            max_words = get_max_length(lengths)
            max_tokens = get_max_length(token_counts)
            sentence = assert_output_size(sentence, tf.size(lengths), heads, max_words, max_words)
            # Before word pooling, each window has maps over its subwords.
            sentence = assert_output_size(sentence, heads, max_tokens, tf.minimum(max_tokens, 512))

        def tag_batch(rows: tf.Tensor) -> Outputs:
            distinct, indices = tf.unique(tf.gather(sentence, rows))  # A sentence is encoded once for all predicates.
            inputs = gather_rows(self.encode_sentences(distinct), indices) | {"predicate": tf.gather(predicate, rows)}
            mask = inputs["words_mask"]
            if not output_attentions:
                return dict(self.decode_tags(self.compute_logits(inputs), mask))
            outputs = self._tag_words(inputs, output_attentions=True)
            return {**self.decode_tags(outputs["logits"], mask), "attention": outputs["attention"]}

        return map_encoder_batches(tag_batch, token_counts) | {"length": lengths}

    def find_predicates(self, sentence: tf.Tensor) -> Outputs:
        sentence, lengths, token_counts = self._measure_sentences(sentence)

        def predict_batch(rows: tf.Tensor) -> Outputs:
            return {"is_predicate": self.predict_predicates(self.encode_sentences(tf.gather(sentence, rows)))}

        return map_encoder_batches(predict_batch, token_counts) | {"length": lengths}

    def find_frames(self, sentence: tf.Tensor) -> Outputs:
        """`find_predicates` and then `tag_sentences` for each, from one encoding of the sentence."""
        sentence, lengths, token_counts = self._measure_sentences(sentence)

        def tag_batch(rows: tf.Tensor) -> Outputs:
            return dict(self._traced_tag_frames(tf.gather(sentence, rows), tf.zeros((tf.size(rows), 0), tf.bool)))

        return map_encoder_batches(tag_batch, token_counts) | {"length": lengths}

    def extract_spans(self, text: tf.Tensor) -> Outputs:
        """Raw text -> its spans, with character offsets. A role labeller's are ordered by frame."""
        words = split_words(assert_text_size(text, self._length_message), self.recipe.whole, self.has_predicates)
        sentence, _, token_counts = self._measure_sentences(words.pop("sentence"), is_request=False)

        def extract_batch(rows: tf.Tensor) -> Outputs:
            starts, ends, marked = (pad_ragged(tf.gather(words[key], rows))[0] for key in ("starts", "ends", "marked"))
            frames = self._traced_tag_frames(tf.gather(sentence, rows), marked)
            spans = find_spans(frames["tags"], frames["probabilities"])

            def gather_by_span(x: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
                return tf.gather_nd(x, tf.stack([spans["row"], tf.cast(indices, tf.int64)], axis=1))

            columns = {
                "labels": spans["label"],
                "scores": spans["score"],
                "starts": gather_by_span(starts, spans["first"]),
                "ends": gather_by_span(ends, spans["last"]),
            }
            if self.has_predicates:
                columns["predicates"] = gather_by_span(starts, gather_by_span(frames["predicates"], spans["frame"]))
            count = tf.math.unsorted_segment_sum(tf.ones_like(spans["row"], tf.int32), spans["row"], tf.size(rows))
            return {name: pad_rows(column, count) for name, column in columns.items()} | {"count": count}

        return map_encoder_batches(extract_batch, token_counts)

    def predict_predicates(self, inputs: Outputs) -> tf.Tensor:
        """bool [B, T]. Given no predicate, the model has learned to tag every predicate as a verb."""
        mask = inputs["words_mask"]
        logits = self.compute_logits(inputs | {"predicate": tf.fill(tf.shape(mask)[:1], NO_PREDICATE)})
        return mask & (logits[..., self.labels.index(f"B-{VERB}")] > logits[..., self.labels.index(OUTSIDE)])

    def make_sample_request(self) -> dict[str, list[Any]]:
        sentences = ["It rains", "", "The dog chased the cat ."]
        return {"sentence": sentences, "text": sentences, "predicate": [1, 0, 2]}

    @model_function("tag")
    def _tag_words(self, inputs: Outputs, output_attentions: bool = False) -> Outputs:
        logits, attention = self.model.tag_words(inputs)
        if not output_attentions:
            return {"logits": logits}
        return {"logits": logits, "attention": zero_padded_rows(attention, inputs["words_mask"])}

    def _tag_frames(self, sentence: tf.Tensor, marked: tf.Tensor) -> Outputs:
        """The `predicates` [B, frames] that are marked, or else predicted, and their `tags` [B, frames, T]."""
        inputs = self.encode_sentences(sentence)
        length = tf.shape(inputs["words_mask"])[1]
        if self.has_predicates:
            marked = tf.pad(marked, ((0, 0), (0, length - tf.shape(marked)[1])))
            is_predicate = tf.where(tf.reduce_any(marked, 1, keepdims=True), marked, self.predict_predicates(inputs))
            count = count_tokens(is_predicate)
            rows, predicates = tf.unstack(tf.cast(tf.where(is_predicate), tf.int32), 2, axis=1)
        else:
            count = tf.ones_like(sentence, tf.int32)
            rows = tf.range(tf.size(sentence))
            predicates = count * NO_PREDICATE

        def tag_batch(frames: tf.Tensor) -> Outputs:
            batch = gather_rows(inputs, tf.gather(rows, frames)) | {"predicate": tf.gather(predicates, frames)}
            return dict(self.decode_tags(self.compute_logits(batch), batch["words_mask"]))

        columns = map_encoder_batches(tag_batch, tf.fill(tf.shape(rows), length)) | {"predicates": predicates}
        return {name: pad_rows(column, count) for name, column in columns.items()} | {"count": count}

    def _decode_tags(self, logits: tf.Tensor, mask: tf.Tensor) -> Outputs:
        """A hub checkpoint's tags are decoded greedily, as in transformers, since its scheme may let I start a span."""
        if self.has_trained_tags:
            tag_ids = decode_valid_tags(logits, mask, self.labels)
            tags = tf.gather(self.labels, tag_ids)
        else:
            tag_ids = tf.argmax(logits, -1, tf.int32)
            tags = repair_bio_tags(tf.gather(self.labels, tag_ids))
        probabilities = tf.gather(tf.nn.softmax(logits), tag_ids, batch_dims=2)
        return {"tags": tf.where(mask, tags, ""), "probabilities": tf.where(mask, probabilities, 0.0)}

    @property
    def _length_message(self) -> str:
        return f"A sentence has more than {self.recipe.model['max_source_length']} words."

    def _measure_sentences(
        self, sentence: tf.Tensor, is_request: bool = True
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """The sentences, and their lengths in words and in tokens. Limits are checked before anything is padded."""
        if is_request:
            sentence = assert_text_size(sentence, self._length_message)
        lengths = get_row_lengths(split_at_spaces(sentence))
        sentence = assert_condition(sentence, lengths <= self.recipe.model["max_source_length"], self._length_message)
        return sentence, lengths, self.preprocessor.assert_token_counts(self.preprocessor.count_tokens(sentence))
