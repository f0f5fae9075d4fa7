"""Operations that take their positions from a tensor. One that is out of range fails the run."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch

from ... import _functions as bz
from ..._core import DType
from ..._tracing import Value, to_dtype
from ..fakes import same
from ..table import (
    Call,
    Shape,
    arrange,
    constant,
    convert,
    is_float,
    lowers,
    narrow,
    positions,
    restore,
    stretch,
    wide,
    with_rank,
)
from .pointwise import add, multiply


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


def _is_integer(index: torch.Tensor | None) -> bool:
    return index is None or index.dtype in (torch.int32, torch.int64)


def _has_no_mask(result: Any, x: Any, indices: Sequence[torch.Tensor | None]) -> bool:
    return all(map(_is_integer, indices))


class _Selection:
    """x[indices], with the indexed axes merged into one and the indices into positions along it."""

    def __init__(self, x: Value, indices: Sequence[Value | None]) -> None:
        chosen = {axis: index for axis, index in enumerate(indices) if index is not None}
        others = [axis for axis in range(x.ndim) if axis not in chosen]
        # The indices' axes stand where the indexed ones did if those are adjacent, else first.
        self.axis = min(chosen) if max(chosen) - min(chosen) + 1 == len(chosen) else 0
        self.order = (*others[: self.axis], *chosen, *others[self.axis :])
        self._others = [x.shape[axis] for axis in others]

        shape, merged, inside = _common_shape(list(chosen.values())), None, None
        for axis, given in chosen.items():
            index, size = convert(given, DType.i64), x.shape[axis]
            index = stretch(bz.where(index < 0, index + size, index), shape)
            fits = (index >= 0) & (index < size)
            merged = index if merged is None else merged * size + index
            inside = fits if inside is None else inside & fits
        assert merged is not None and inside is not None

        self.positions = merged if len(chosen) == 1 else bz.where(inside, merged, -1)
        count = math.prod(x.shape[axis] for axis in chosen)
        self.data = arrange(x, self.order).reshape(self.around([count]))

    def around(self, sizes: Shape) -> Shape:
        """Puts the sizes of the other axes on either side."""
        return [*self._others[: self.axis], *sizes, *self._others[self.axis :]]


def _common_shape(operands: Sequence[Value]) -> Shape:
    rank = max(x.ndim for x in operands)
    axes = zip(*(with_rank(x, rank).shape for x in operands), strict=True)
    return [next((size for size in sizes if constant(size) != 1), 1) for sizes in axes]


@lowers("index.Tensor _unsafe_index.Tensor", when=_has_no_mask)
def _index(call: Call, x: Value, indices: Sequence[Value | None]) -> Value:
    selection = _Selection(x, indices)
    return bz.take(selection.data, selection.positions, selection.axis)


def _may_race(result: torch.Tensor, *positional: Any, **named: Any) -> bool:
    """On a GPU, updates of one element come in any order."""
    return result.is_cpu or not torch.are_deterministic_algorithms_enabled()


def _write(x: Value, index: Value, source: Any, axis: int, *, adds: bool) -> Value:
    source = convert(source, x.dtype)
    if adds and x.dtype == DType.boolean:
        x, source = (each.astype(DType.i32) for each in (x, source))
    return bz.scatter(x, index, source, axis, combine="add" if adds else "replace")


def write_slices(x: Value, index: Value, source: Any, axis: int, *, adds: bool) -> Value:
    """The source has a slice for each element of the index, in order."""
    x = _at_least_1d(x)
    axis, count = axis % x.ndim, math.prod(index.shape)
    shape = [count if each == axis else size for each, size in enumerate(x.shape)]
    index = index.reshape([count if each == axis else 1 for each in range(x.ndim)])
    return _write(x, index, stretch(convert(source, x.dtype), shape), axis, adds=adds)


def _is_masked_fill(indices: Sequence[torch.Tensor | None], values: torch.Tensor) -> bool:
    given = [index for index in indices if index is not None]
    return len(given) == 1 and not _is_integer(given[0]) and values.dim() == 0


def _can_put(
    result: Any, x: Any, indices: Any, values: torch.Tensor, accumulate: bool = False
) -> bool:
    by_position = _has_no_mask(result, x, indices) and _may_race(result)
    return by_position or _is_masked_fill(indices, values)


@lowers("index_put _unsafe_index_put", when=_can_put)
def _index_put(
    call: Call, x: Value, indices: Sequence[Value | None], values: Value, accumulate: bool = False
) -> Value:
    values = convert(values, x.dtype)
    if _is_masked_fill(call.fake(1), call.fake(2)):
        ((first, mask),) = ((a, index) for a, index in enumerate(indices) if index is not None)
        mask = mask.reshape([*mask.shape, *[1] * (x.ndim - first - mask.ndim)])
        mask = stretch(convert(mask, DType.boolean), x.shape)
        return bz.where(mask, add(x, values) if accumulate else values, x)

    selection = _Selection(x, indices)
    shape = selection.positions.shape
    values = stretch(values, selection.around(shape)).reshape(selection.around([math.prod(shape)]))
    written = write_slices(
        selection.data, selection.positions, values, selection.axis, adds=accumulate
    )
    return restore(written.reshape([x.shape[axis] for axis in selection.order]), selection.order)


@lowers("index_fill.int_Scalar index_fill.int_Tensor")
def _index_fill(call: Call, x: Value, dim: int, index: Value, value: Any) -> Value:
    index = bz.where(index < 0, index + _at_least_1d(x).shape[dim], index)
    return write_slices(x, index, value, dim, adds=False)


@lowers("index_copy", when=_may_race)
def _index_copy(call: Call, x: Value, dim: int, index: Value, source: Value) -> Value:
    return write_slices(x, index, source, dim, adds=False)


@lowers("index_add", when=_may_race)
def _index_add(
    call: Call, x: Value, dim: int, index: Value, source: Value, *, alpha: Any = 1
) -> Value:
    if not (isinstance(alpha, int | float) and alpha == 1):
        source = multiply(source, convert(alpha, source.dtype))
    return write_slices(x, index, source, dim, adds=True)


def _is_plain_sum(result: Any, *positional: Any) -> bool:
    *_, divides_by_frequency = positional
    return _may_race(result) and not divides_by_frequency


@lowers("embedding_dense_backward", when=_is_plain_sum)
def _embedding_backward(
    call: Call, gradient: Value, indices: Value, count: Any, padding: Any, by_frequency: bool
) -> Value:
    dtype, width = wide(call.dtype), call.shape[1]
    gradient = stretch(convert(gradient, dtype), [*indices.shape, width])
    if constant(padding) != -1:
        gradient = bz.where(bz.expand_dims(indices != padding, -1), gradient, 0)
    rows = gradient.reshape([math.prod(indices.shape), width])
    return write_slices(bz.full(call.shape, 0, dtype), indices, rows, 0, adds=True)


def writes_one_per_line(x: torch.Tensor, dim: int, index: torch.Tensor) -> bool:
    """As in the gradient of a loss. Then each element can find its own value."""
    return (
        x.dim() == index.dim() > 0
        and same(index.shape[dim], 1)
        and all(same(x.shape[a], index.shape[a]) for a in range(x.dim()) if a != dim % x.dim())
    )


def _can_scatter(result: Any, x: torch.Tensor, dim: int, index: torch.Tensor, source: Any) -> bool:
    return _may_race(result) or writes_one_per_line(x, dim, index)


def _scatter_operands(x: Value, index: Value, source: Any) -> tuple[Value, Value, Value]:
    """The source may be larger than the index."""
    x, index, source = _at_least_1d(x), _at_least_1d(index), convert(source, x.dtype)
    for axis in range(source.ndim):
        source = narrow(source, axis, 0, index.shape[axis])
    return x, index, source


def _scatter(call: Call, x: Value, dim: int, index: Value, source: Any, *, adds: bool) -> Value:
    if any(same(size, 0) for size in call.fake(2).shape):
        return x

    x, index, source = _scatter_operands(x, index, source)
    if not writes_one_per_line(call.fake(0), dim, call.fake(2)):
        return _write(x, index, source, dim, adds=adds)

    # Looking the index up changes nothing, but checks it.
    checked = bz.take(bz.arange(x.shape[dim]), index, 0)
    written = stretch(positions(x.shape, dim), x.shape) == stretch(checked, x.shape)
    source = stretch(source, x.shape)
    return bz.where(written, add(x, source) if adds else source, x)


lowers("scatter.value scatter.src", when=_can_scatter)(functools.partial(_scatter, adds=False))
lowers("scatter_add", when=_can_scatter)(functools.partial(_scatter, adds=True))


_COMBINES: dict[str, bz.Combine] = {
    "sum": "add",
    "mean": "add",
    "prod": "multiply",
    "amax": "maximum",
    "amin": "minimum",
}


def _identity(reduce: str, dtype: torch.dtype) -> float:
    if reduce not in ("amax", "amin"):
        return int(reduce == "prod")
    if dtype.is_floating_point:
        return -math.inf if reduce == "amax" else math.inf
    return int(torch.iinfo(dtype).min if reduce == "amax" else torch.iinfo(dtype).max)


def _lacks_atomics(result: torch.Tensor, *positional: Any, **named: Any) -> bool:
    """Only sums of 32 bits or more are atomic. For the rest, one thread takes a whole line."""
    is_atomic = _COMBINES[positional[4]] == "add" and wide(to_dtype(result.dtype)).itemsize >= 4
    return result.is_cuda and not is_atomic


@lowers(
    "scatter_reduce.two",
    when=lambda result, *positional, **named: _may_race(result) and result.dtype != torch.bool,
    is_slower=_lacks_atomics,
)
def _scatter_reduce(
    call: Call,
    x: Value,
    dim: int,
    index: Value,
    source: Value,
    reduce: str,
    *,
    include_self: bool = True,
) -> Value:
    if any(same(size, 0) for size in call.fake(2).shape):
        return x

    x, index, source = _scatter_operands(convert(x, wide(x.dtype)), index, source)
    if not include_self:
        x = bz.scatter(x, index, _identity(reduce, call.result.dtype), dim)
    total = bz.scatter(x, index, source, dim, combine=_COMBINES[reduce])
    if reduce != "mean":
        return total

    counts = bz.full(x.shape, int(include_self), DType.i64)
    counts = bz.maximum(bz.scatter(counts, index, 1, dim, combine="add"), 1).astype(x.dtype)
    return total / counts if is_float(x.dtype) else total // counts
