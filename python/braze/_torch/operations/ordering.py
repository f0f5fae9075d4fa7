"""Sorts and top-k. Equal elements keep their order, and NaN is the greatest."""

from typing import Any

from ... import _functions as bz
from ..._core import DType
from ..._tracing import Value, call_op
from ..fakes import example_of
from ..table import Call, lowers
from .reductions import along

# On an H100, Braze picks 50 sooner than PyTorch, whose radix sort is quicker for whole rows.
_MOST_PICKED = 64


def _first(call: Call, x: Value, dim: int, descending: bool) -> list[Value]:
    """As many as the result has."""
    if x.ndim == 0:
        return [x, bz.full([], 0, DType.i64)]

    def places(x: Value, axes: list[int]) -> Value:
        return call_op("argsort", x, axes[0], descending, call.shape[dim])

    def values(x: Value, axes: list[int]) -> Value:
        return bz.take_along_axis(x, places(x, axes), axes[0])

    return [along(call, each, x, dim) for each in (values, places)]


@lowers("sort sort.stable", is_slower=lambda result, x, *others, **named: x.is_cuda)
def _sort(
    call: Call, x: Value, dim: int = -1, descending: bool = False, stable: Any = None
) -> list[Value]:
    return _first(call, x, dim, descending)


def _picks_many(result: Any, x: Any, k: Any, *others: Any, **named: Any) -> bool:
    return bool(x.is_cuda and example_of(k) > _MOST_PICKED)


@lowers("topk", is_slower=_picks_many)
def _top(
    call: Call, x: Value, k: Any, dim: int = -1, largest: bool = True, sorted: bool = True
) -> list[Value]:
    return _first(call, x, dim, largest)
