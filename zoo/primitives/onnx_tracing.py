"""The boundary between a pipeline's TensorFlow graph and the part of it that ONNX Runtime can run."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial, wraps
from typing import Any

# (the function's name, the function, its tensor arguments by name) -> its outputs
CallHandler = Callable[[str, Callable[..., Any], dict[str, Any]], Any]

_call_handler: ContextVar[CallHandler | None] = ContextVar("call_handler", default=None)
_is_onnx_trace = ContextVar("is_onnx_trace", default=False)


def model_function[F: Callable[..., Any]](name: str) -> Callable[[F], F]:
    """Marks a method that has only numeric ops. An ONNX export converts it to the file `name`.onnx.

    Its arguments are tensors, dicts of tensors and booleans. Each boolean that is true is appended to `name`.
    """

    def decorate_method(method: F) -> F:
        @wraps(method)
        def call_method(self: Any, *args: Any, **kwargs: Any) -> Any:
            handler = _call_handler.get()
            if handler is None or is_onnx_trace():
                return method(self, *args, **kwargs)
            arguments = inspect.signature(partial(method, self)).bind(*args, **kwargs).arguments
            flags = {key: arguments.pop(key) for key, value in list(arguments.items()) if isinstance(value, bool)}
            full_name = "-".join([name, *filter(flags.get, flags)])
            with _is_onnx_trace.set(True):
                return handler(full_name, partial(method, self, **flags), arguments)

        return call_method  # type: ignore[return-value]

    return decorate_method


@contextmanager
def intercept_model_functions(handler: CallHandler) -> Iterator[None]:
    with _call_handler.set(handler):
        yield


def is_onnx_trace() -> bool:
    """Whether the caller is being traced for conversion to ONNX."""
    return _is_onnx_trace.get()
