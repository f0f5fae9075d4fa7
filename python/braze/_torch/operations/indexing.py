"""Operations that take their positions from a tensor. One that is out of range fails the run."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from ... import _functions as bz
from ..._core import DType
from ..._tracing import Value
from ..fakes import same
from ..table import Call, arrange, convert, lowers, narrow, positions, stretch


@lowers("embedding")
def _embedding(call: Call, weight: Value, indices: Value, *positional: Any, **named: Any) -> Value:
    return bz.take(weight, indices, 0)


def _at_least_1d(x: Value) -> Value:
    return x.reshape([1]) if x.ndim == 0 else x


@lowers("index_select")
def _index_select(call: Call, x: Value, dim: int, index: Value) -> Value:
    return bz.take(_at_least_1d(x), _at_least_1d(index), dim)


@lowers("gather")
def _gather(call: Call, x: Value, dim: int, index: Value, *, sparse_grad: bool = False) -> Value:
    if any(same(size, 0) for size in call.result.shape):
        return bz.full(call.shape, 0, call.dtype)

    x, index = _at_least_1d(x), _at_least_1d(index)
    for axis in set(range(x.ndim)) - {dim % x.ndim}:
        x = narrow(x, axis, 0, index.shape[axis])
    return bz.take_along_axis(x, index, dim)


def _has_no_mask(result: Any, x: Any, indices: Sequence[torch.Tensor | None]) -> bool:
    return all(index is None or index.dtype in (torch.int32, torch.int64) for index in indices)


@lowers("index.Tensor _unsafe_index.Tensor", when=_has_no_mask)
def _index(call: Call, x: Value, indices: Sequence[Value | None]) -> Value:
    """The indexed axes are merged into one, and the indices into positions along it."""
    chosen = {axis: index for axis, index in enumerate(indices) if index is not None}
    others = [axis for axis in range(x.ndim) if axis not in chosen]
    # The axes of the indices stand where the indexed ones did if those are adjacent, else first.
    place = min(chosen) if max(chosen) - min(chosen) + 1 == len(chosen) else 0
    shape = call.shape[place : place + len(call.shape) - len(others)]

    merged, inside = None, None
    for axis, given in chosen.items():
        index, size = convert(given, DType.i64), x.shape[axis]
        index = stretch(bz.where(index < 0, index + size, index), shape)
        fits = (index >= 0) & (index < size)
        merged = index if merged is None else merged * size + index
        inside = fits if inside is None else inside & fits
    assert merged is not None and inside is not None

    sizes: list[Any] = [x.shape[axis] for axis in others]
    sizes.insert(place, math.prod(x.shape[axis] for axis in chosen))
    x = arrange(x, (*others[:place], *chosen, *others[place:])).reshape(sizes)
    return bz.take(x, merged if len(chosen) == 1 else bz.where(inside, merged, -1), place)


def _writes_one_per_line(
    result: Any, x: torch.Tensor, dim: int, index: torch.Tensor, source: Any
) -> bool:
    """As in the gradient of a loss. Then each element can find its own value."""
    return (
        x.dim() == index.dim() > 0
        and same(index.shape[dim], 1)
        and all(same(x.shape[a], index.shape[a]) for a in range(x.dim()) if a != dim % x.dim())
    )


def _scatter_one(x: Value, dim: int, index: Value, source: Any) -> tuple[Value, Value]:
    """Which elements are written, and with what."""
    source = convert(source, x.dtype)
    for axis in range(source.ndim):
        source = narrow(source, axis, 0, index.shape[axis])
    # Looking the index up changes nothing, but checks it.
    checked = bz.take(bz.arange(x.shape[dim]), index, 0)
    written = stretch(positions(x.shape, dim), x.shape) == stretch(checked, x.shape)
    return written, stretch(source, x.shape)


@lowers("scatter.value scatter.src", when=_writes_one_per_line)
def _scatter(call: Call, x: Value, dim: int, index: Value, source: Any) -> Value:
    written, value = _scatter_one(x, dim, index, source)
    return bz.where(written, value, x)


@lowers("scatter_add", when=_writes_one_per_line)
def _scatter_add(call: Call, x: Value, dim: int, index: Value, source: Value) -> Value:
    written, value = _scatter_one(x, dim, index, source)
    return bz.where(written, x | value if x.dtype == DType.boolean else x + value, x)
