import huggingface_hub
import numpy as np
import pytest
from safetensors.numpy import save_file

from training.data.bert_vectors import extract_bert_vectors
from training.data.word_vectors import read_vectors
from zoo import InputError


def test_read_vectors_casefolds_words_and_validates_lines(tmp_path):
    path = tmp_path / "vectors.txt"
    path.write_text("4 2\nDog 1 2 \ndog 3 4\n. . . 5 6\n\ncat 7 oops\n")
    np.testing.assert_array_equal(read_vectors(path, 2, {"dog", "."})["dog"], [1, 2])
    with pytest.raises(InputError, match="line 6: expected a word and 2 numbers"):
        read_vectors(path, 2, {"cat"})
    with pytest.raises(InputError, match="--set embedding=2"):
        read_vectors(path, 96, {"dog"})
    for line in ("cat 3", "cat 3 4 5"):
        path.write_text(f"dog 1 2\n\xa0 1 2\n{line}\n", encoding="utf-8")
        with pytest.raises(InputError, match="line 3: expected a word and 2 numbers"):
            read_vectors(path, 2, {"dog"})


def test_bert_vectors_match_truncated_svd_of_whole_word_embeddings(tmp_path, monkeypatch):
    tokens = ["[PAD]", "[", "dog", "##s", "cat", "#", "ran"]
    words = ["[", "dog", "cat", "#", "ran"]
    table = np.random.default_rng(0).normal(size=(len(tokens), 6)).astype("float32")
    (tmp_path / "vocab.txt").write_text("\n".join(tokens) + "\n")
    save_file({"bert.embeddings.word_embeddings.weight": table}, tmp_path / "model.safetensors")
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda *_, **__: str(tmp_path))

    vectors = read_vectors(extract_bert_vectors("hf://owner/bert", 2), 2, {*tokens, "[pad]"})
    assert list(vectors) == words
    rows = table[[tokens.index(word) for word in words]]
    actual = np.stack(list(vectors.values()))
    left_vectors, singular_values, _ = np.linalg.svd(rows - rows.mean(axis=0))
    expected = left_vectors[:, :2] * singular_values[:2]
    np.testing.assert_allclose(actual @ actual.T, expected @ expected.T, atol=1e-3)
    with pytest.raises(InputError, match="no word embeddings of 7 or more"):
        extract_bert_vectors("hf://owner/bert", 7)
