"""The functions of `memline.h` and `memline_assert.h`, in the library that `memline run` has preloaded."""

from __future__ import annotations

import ctypes
import gc
from collections.abc import Callable, Sequence
from typing import NamedTuple

# These calls keep the GIL, so that no other Python thread runs in the middle of one.
_library = ctypes.PyDLL(None)
is_loaded = hasattr(_library, "memline_assertions_begin")

_WITHIN = 0


class Limit(ctypes.Structure):
    """`memline_limit`."""

    _fields_ = (
        ("metric", ctypes.c_int),
        ("kind", ctypes.c_int),
        ("all_threads", ctypes.c_int),
        ("most", ctypes.c_uint64),
    )


class Verdict(NamedTuple):
    """What came of one limit."""

    is_within: bool
    message: str


if is_loaded:
    for _name in ("region_begin", "region_end", "assertions_begin", "assertions_end", "assertion_free"):
        getattr(_library, f"memline_{_name}").restype = None
    _library.memline_assertion_message.restype = ctypes.c_char_p


def begin_region(label: bytes) -> None:
    if is_loaded:
        _library.memline_region_begin(label)


def end_region(label: bytes) -> None:
    if is_loaded:
        _library.memline_region_end(label)


def measure(limits: Sequence[Limit], code: Callable[[], object], collects_garbage: bool) -> list[Verdict]:
    """Runs `code` under `limits`. A collection before and after also empties Python's free lists."""
    handles = (ctypes.c_void_p * len(limits))()
    # With their arguments made beforehand, the calls themselves allocate nothing.
    begin, end = _library.memline_assertions_begin, _library.memline_assertions_end
    end_arguments = (ctypes.byref(handles), len(limits))
    begin_arguments = (ctypes.byref((Limit * len(limits))(*limits)), *end_arguments)
    if collects_garbage:
        gc.collect()
    try:
        begin(*begin_arguments)
        code()
        if collects_garbage:
            gc.collect()
        end(*end_arguments)
        return [_verdict(ctypes.c_void_p(handle)) for handle in handles]
    finally:
        for handle in handles:
            _library.memline_assertion_free(ctypes.c_void_p(handle))


def _verdict(assertion: ctypes.c_void_p) -> Verdict:
    is_within = _library.memline_assertion_end(assertion) == _WITHIN
    return Verdict(is_within, _library.memline_assertion_message(assertion).decode(errors="replace"))
