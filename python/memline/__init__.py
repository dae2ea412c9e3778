"""Marks the phases of a Python program for memline. Without `memline run`, nothing is recorded."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from . import _recorder

__all__ = ["region"]


@contextmanager
def region(label: str) -> Iterator[None]:
    """Makes a `with` block, or each call of a decorated function, one pass through the region `label`.

    Regions nest, and belong to a thread. So no `await` or `yield` should leave one while it is open.
    """
    if not label or "\0" in label:
        raise ValueError(f"a region's label must be text without a null character, not {label!r}")
    text = label.encode(errors="backslashreplace")
    _recorder.begin_region(text)
    try:
        yield
    finally:
        _recorder.end_region(text)
