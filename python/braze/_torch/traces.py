"""Keeps a trial compilation from using up the few traces that Dynamo allows a function."""

import contextlib
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any

import torch
from torch._C._dynamo.eval_frame import _debug_get_cache_entry_list, reset_code
from torch._dynamo import convert_frame


def _trace_counts() -> dict[int, tuple[CodeType, int]]:
    """By identity, since the code of different functions may be equal."""
    codes = filter(None, (reference() for reference in convert_frame.input_codes.seen))
    return {id(code): (code, len(_debug_get_cache_entry_list(code))) for code in codes}


@contextlib.contextmanager
def forgotten_afterwards(function: Callable[..., Any]) -> Iterator[None]:
    """Dynamo drops only all traces of a function at once. Functions not traced here keep theirs."""
    if code := getattr(getattr(function, "forward", function), "__code__", None):
        reset_code(code)

    # What it calls may have had its share of traces already.
    config, before = torch._dynamo.config, _trace_counts()
    try:
        with config.patch(recompile_limit=2 * config.recompile_limit):
            yield
    finally:
        for key, (code, count) in _trace_counts().items():
            if (code, count) != before.get(key):
                reset_code(code)
