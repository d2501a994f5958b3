"""A checkpoint's tokenizer as a SentencePiece model, which TensorFlow and TF Serving can run."""

import base64
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import sentencepiece
from sentencepiece import SentencePieceNormalizer, sentencepiece_model_pb2

from zoo.common.errors import InputError
from zoo.tokenizers.hub_config import read_tokenizer

Piece = sentencepiece_model_pb2.ModelProto.SentencePiece  # type: ignore[attr-defined]
SPECIAL_TOKEN_TYPES = {"<unk>": Piece.UNKNOWN} | dict.fromkeys(["<s>", "</s>", "<pad>", "<mask>"], Piece.CONTROL)


def read_sentencepiece_model(path: Path) -> bytes:
    """The content of a SentencePiece model file, after validating it."""
    try:
        return bytes(sentencepiece.SentencePieceProcessor(str(path)).serialized_model_proto())
    except OSError, RuntimeError:
        raise InputError(f"{path} is missing or corrupt.") from None


def make_unigram_model(directory: Path) -> bytes:
    """A serialized Unigram model, without T5's sentinel tokens, which only mask spans in pretraining."""
    tokenizer = read_tokenizer(directory)
    if (directory / "spiece.model").exists():
        return read_sentencepiece_model(directory / "spiece.model")
    if not tokenizer:
        raise InputError(f"{directory} has no tokenizer: neither tokenizer.json nor spiece.model.")
    model = _make_model_proto(
        "UNIGRAM", (entry for entry in tokenizer["model"]["vocab"] if not entry[0].startswith("<extra_id_"))
    )
    normalizer = tokenizer["normalizer"] or {}
    for step in normalizer.get("normalizers", [normalizer]):
        model.normalizer_spec.precompiled_charsmap += base64.b64decode(step.get("precompiled_charsmap") or "")
    return bytes(model.SerializeToString())


def make_byte_pair_model(ids: dict[str, int], merges: list[str]) -> bytes:
    """SentencePiece merges the adjacent pair with the highest score, so an earlier merge scores higher."""
    ranks = {token: rank for rank, token in reversed(list(enumerate(merges)))}
    model = _make_model_proto(
        "BPE", ((token, -ranks.get(token, len(merges))) for token in sorted(ids, key=ids.__getitem__))
    )
    sentencepiece.set_min_log_level(2)
    # This rule never matches, since the text has no tabs. Without any rule, every load logs a message.
    model.normalizer_spec.MergeFromString(SentencePieceNormalizer(norm_map=[("\t", " ")]).serialized_normalizer_spec())
    model.normalizer_spec.add_dummy_prefix = False
    return bytes(model.SerializeToString())


def _make_model_proto(model_type: str, token_scores: Iterable[Any]) -> Any:
    pieces = [
        Piece(piece=token, score=score, type=SPECIAL_TOKEN_TYPES.get(token, Piece.NORMAL))
        for token, score in token_scores
    ]
    return sentencepiece_model_pb2.ModelProto(pieces=pieces, trainer_spec={"model_type": model_type})  # type: ignore[attr-defined]
