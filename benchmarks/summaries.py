"""Compares the default summarizer with the transformers library, on the first documents of a file.

usage: python benchmarks/summaries.py FILE [COUNT]

Both get the same whitespace-normalized text. That library truncates a document to one window, so ROUGE is also given
for the documents that fit in one. The module has the contenders of the `summarize` row of `make bench` too.
"""

import sys
from itertools import batched, islice

from contenders import export_and_reload, import_transformers, load_dataset, load_model, parse_hub_name

PRESET = "summarize-en"
DOCUMENT_COUNT = 4  # of one round of `make bench`
SENTENCES_PER_DOCUMENT = 40
PEER_BATCH_SIZE = 4  # as in the zoo, for this model


def summarize_with_zoo(name, directory, int8):
    """Raw documents to summaries, through an export. First yields the peer's arguments."""
    summarizer = load_model(name)
    export = export_and_reload(summarizer, directory, int8)
    sentences = load_dataset("transformer", "multi30k").get_references("test")
    documents = list(islice(map(" ".join, batched(sentences, SENTENCES_PER_DOCUMENT, strict=False)), DOCUMENT_COUNT))
    pretrained = summarizer.recipe.pretrained
    del summarizer
    yield pretrained, documents
    while True:
        yield len(export.best(documents))


def summarize_with_transformers(name, documents, output_summaries=False):
    transformers = import_transformers()
    repository, revision = parse_hub_name(name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository, revision=revision)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(repository, revision=revision)
    options = {"max_length": model.config.max_position_embeddings, "truncation": True, "padding": True}

    def generate_summaries():
        summaries = {}
        for batch in batched(sorted(documents, key=len), PEER_BATCH_SIZE, strict=False):
            token_ids = model.generate(**tokenizer(list(batch), return_tensors="pt", **options))
            texts = tokenizer.batch_decode(token_ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)
            summaries.update(zip(batch, texts, strict=True))
        return [" ".join(summaries[document].split()) for document in documents]

    yield generate_summaries() if output_summaries else None
    while True:
        yield len(generate_summaries())


def compare_summaries(summarizer, path, count):
    from speed import PEER_PYTHON, start_contender

    from training.common.console import format_scores
    from training.tasks.summarize.metrics import compute_rouge_scores

    corpus = load_dataset("bart", path)
    references = corpus.get_references(None)
    documents = list(dict.fromkeys(corpus[index][0] for index in sorted(corpus.get_indices(None))))[:count]
    arguments = (summarizer.recipe.pretrained, documents, True)
    with start_contender(PEER_PYTHON, "summaries:summarize_with_transformers", *arguments) as (expected, _):
        pass
    rows = summarizer.best(documents)
    actual = [row["summary"] for row in rows]
    fitting_indices = [index for index, row in enumerate(rows) if row["windows"] == 1]
    for label, indices in (("documents", range(len(documents))), ("documents of one window", fitting_indices)):
        print(
            f"{len(indices)} {label}, {sum(actual[index] == expected[index] for index in indices)} identical summaries"
        )
        for name, summaries in (("zoo", actual), ("transformers", expected)) if indices else ():
            scores = compute_rouge_scores(
                [summaries[index] for index in indices], [references[documents[index]] for index in indices]
            )
            print(f"  {name:14}{format_scores(scores)}")
    return actual, expected


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    compare_summaries(load_model(PRESET), sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else 100)
