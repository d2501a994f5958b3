"""Batch processing of inputs, some of which may be invalid."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice

from zoo.common.errors import InputError


def map_with_errors[T, R](function: Callable[[list[T]], Iterable[R]], batch: list[T]) -> list[R | InputError]:
    """The results of a batch. If it fails, its items are retried individually, so only invalid ones get an error."""
    try:
        return list(function(batch))
    except InputError as error:
        if len(batch) == 1:
            return [error]
        return [result for item in batch for result in map_with_errors(function, [item])]


def raise_first_error[R](results: Iterable[R | InputError]) -> list[R]:
    """The `results` as a list, if none of them is an `InputError`."""
    valid_results = []
    for result in results:
        if isinstance(result, InputError):
            raise result
        valid_results.append(result)
    return valid_results


def iterate_batches[T](items: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(items)
    while batch := list(islice(iterator, size)):
        yield batch


def bucket_by_length(texts: list[str], max_batch_size: int = 64, max_characters: int = 8000) -> Iterator[list[int]]:
    """Batches of indices into `texts`, bucketed by length to minimize padding."""
    batch: list[int] = []
    for index in sorted(range(len(texts)), key=lambda index: len(texts[index])):
        if batch and (len(batch) == max_batch_size or (len(batch) + 1) * len(texts[index]) > max_characters):
            yield batch
            batch = []
        batch.append(index)
    if batch:
        yield batch


def map_buckets_with_errors[T, R](
    function: Callable[[list[T]], Iterable[R]], items: list[T], texts: list[str], **limits: int
) -> list[R | InputError]:
    """`map_with_errors` on the batches that `bucket_by_length` makes of each item's text. The order is preserved."""
    results: dict[int, R | InputError] = {}
    for indices in bucket_by_length(texts, **limits):
        results |= zip(indices, map_with_errors(function, [items[index] for index in indices]), strict=True)
    return [results[index] for index in range(len(items))]


def is_text_pair(item: object) -> bool:
    return isinstance(item, tuple | list) and len(item) == 2 and all(isinstance(text, str) for text in item)
