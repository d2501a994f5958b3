"""Word vectors taken from the input embeddings of a BERT model on the hub."""

import hashlib
from pathlib import Path

import numpy as np
from safetensors import safe_open

from zoo.common.errors import InputError
from zoo.storage import hub
from zoo.storage.directories import get_cache_directory
from zoo.storage.files import write_atomically


def extract_bert_vectors(name: str, width: int) -> Path:
    """Return a cached GloVe-format file with the whole-word vectors of `hf://owner/name[@revision]`."""
    directory = hub.fetch_model(name)
    vocabulary_file = directory / "vocab.txt"
    weights_file = directory / "model.safetensors"
    if not (vocabulary_file.exists() and weights_file.exists()):
        raise InputError(f"{name} lacks vocab.txt or model.safetensors. Set word_vectors to a BERT model.")
    digest = hashlib.sha256(str(weights_file).encode()).hexdigest()[:16]
    path = get_cache_directory() / "vectors" / f"{digest}-{width}.txt"
    if not path.exists():
        tokens = vocabulary_file.read_text(encoding="utf-8").removesuffix("\n").split("\n")
        words = {
            token: index for index, token in enumerate(tokens) if len(token) == 1 or not token.startswith(("##", "["))
        }
        embeddings = _read_embeddings(weights_file, name, width)
        vectors = compute_principal_components(embeddings[list(words.values())], width)
        lines = (" ".join([word, *map("{:.4f}".format, row)]) for word, row in zip(words, vectors, strict=True))
        with write_atomically(path) as temporary_path:
            temporary_path.write_text("\n".join(lines), encoding="utf-8")
    return path


def compute_principal_components(rows: np.ndarray, width: int) -> np.ndarray:
    """[N, D] -> [N, width]: the projection of `rows` onto their first `width` principal components."""
    centered = rows - rows.mean(axis=0)
    return centered @ np.linalg.eigh(centered.T @ centered).eigenvectors[:, ::-1][:, :width]


def _read_embeddings(weights_file: Path, name: str, width: int) -> np.ndarray:
    with safe_open(str(weights_file), "numpy") as file:
        keys = file.keys()
        tables = [file.get_tensor(key) for key in keys if key.endswith("embeddings.word_embeddings.weight")]
    if not tables or tables[0].shape[1] < width:
        raise InputError(
            f"{name} has no word embeddings of {width} or more dimensions. Reduce embedding, or use another model."
        )
    return tables[0].astype(np.float64)
