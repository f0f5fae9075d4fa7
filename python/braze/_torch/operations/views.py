"""Views, and operations that only move elements by a fixed rule."""

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any

import torch

from ... import _functions as bz
from ..._tracing import Size, Value, call_op
from ..fakes import is_dense, order_of, same
from ..internals import statically_known_true
from ..table import Call, Kind, Shape, arrange, constant, convert, lowers, narrow, restore, stretch

Integer = Size | int


def _is_reshape(result: torch.Tensor, x: torch.Tensor, *positional: Any, **named: Any) -> bool:
    offsets, counts = (result.storage_offset(), x.storage_offset()), (result.numel(), x.numel())
    return is_dense(result) and is_dense(x) and same(*offsets) and same(*counts)


@lowers("as_strided", Kind.view, when=_is_reshape)
@lowers("view _unsafe_view _reshape_alias alias detach unsqueeze", Kind.view)
@lowers("squeeze squeeze.dim squeeze.dims", Kind.view)
def _reshape(call: Call, x: Value, *positional: Any) -> Value:
    if not (is_dense(call.fake(0)) and is_dense(call.result)):
        return x.reshape(call.shape)
    # A view leaves memory as it is, so between the two orders of memory it is a plain reshape.
    order = order_of(call.result)
    return restore(arrange(x, call.order(0)).reshape([call.shape[axis] for axis in order]), order)


@lowers("permute", Kind.view)
def _permute(call: Call, x: Value, dims: Sequence[int]) -> Value:
    return arrange(x, tuple(dims))


@lowers("t transpose.int", Kind.view)
def _transpose(call: Call, x: Value, dim0: int = 0, dim1: int = -1) -> Value:
    order = list(range(x.ndim))
    if order:
        order[dim0], order[dim1] = order[dim1], order[dim0]
    return arrange(x, tuple(order))


@lowers("expand", Kind.view)
def _expand(call: Call, x: Value, size: Any, *, implicit: bool = False) -> Value:
    return stretch(x, call.shape)


@lowers("prims.broadcast_in_dim", Kind.view)
def _broadcast_in_dim(call: Call, x: Value, shape: Any, axes: list[int]) -> Value:
    sizes = [x.shape[axes.index(axis)] if axis in axes else 1 for axis in range(len(shape))]
    return stretch(x.reshape(sizes), call.shape)


def _first_of_slice(
    call: Call, position: int, x: Value, dim: int, start: Integer | None
) -> Integer:
    """Where x[start:] begins, if it has any element. `start` is the argument at this position."""
    if start is None or statically_known_true(call.fake(position) >= 0):
        return 0 if start is None else start
    size = x.shape[dim]
    return size - call_op("slice", x, dim, start, size).shape[dim]


def _has_fixed_step(*positional: Any, **named: Any) -> bool:
    """After its tensors, a slice takes an axis, a start, an end and a step."""
    own = [each for each in positional if not isinstance(each, torch.Tensor)]
    return isinstance(own[3] if len(own) > 3 else named.get("step", 1), int)


@lowers("slice.Tensor", Kind.view, when=_has_fixed_step)
def _slice(
    call: Call, x: Value, dim: int = 0, start: Integer | None = None, end: Any = None, step: int = 1
) -> Value:
    return narrow(x, dim, _first_of_slice(call, 2, x, dim, start), call.shape[dim], step)


def _position(call: Call, x: Value, dim: int, index: Integer) -> Integer:
    """Of an index, the operation's last argument, which may count from the end."""
    fake = call.fake(-1)
    if statically_known_true(fake >= 0):
        return index
    return index + x.shape[dim] if statically_known_true(fake < 0) else index % x.shape[dim]


@lowers("select.int", Kind.view)
def _select(call: Call, x: Value, dim: int, index: Integer) -> Value:
    return narrow(x, dim, _position(call, x, dim, index), 1)


@lowers("split_with_sizes", Kind.view)
def _split(call: Call, x: Value, sizes: Shape, dim: int = 0) -> list[Value]:
    starts = itertools.accumulate(sizes, initial=0)
    return [narrow(x, dim, start, size) for start, size in zip(starts, sizes, strict=False)]


def _join(call: Call, parts: Sequence[Value], dim: int) -> Value:
    order = order_of(call.result)
    dim %= len(order)
    fitted = []
    for part in parts:
        shape = [part.shape[dim] if axis == dim else size for axis, size in enumerate(call.shape)]
        fitted.append(arrange(stretch(convert(part, call.dtype), shape), order))
    return restore(bz.concatenate(fitted, order.index(dim)), order)


@lowers("cat")
def _concatenate(call: Call, tensors: Sequence[Value], dim: int = 0) -> Value:
    # An empty vector may stand among tensors of any rank.
    parts = [part for part in tensors if not (part.ndim == 1 and constant(part.shape[0]) == 0)]
    return _join(call, parts, dim) if parts else tensors[0]


def _has_known_signs(result: Any, x: Any, pad: Sequence[Any], value: Any = 0) -> bool:
    return all(statically_known_true(n >= 0) or statically_known_true(n <= 0) for n in pad)


@lowers("constant_pad_nd", when=_has_known_signs)
def _pad(call: Call, x: Value, pad: Shape, value: Any = 0) -> Value:
    grows = [statically_known_true(width >= 0) for width in call.fake(1)]
    added = [width if growing else 0 for width, growing in zip(pad, grows, strict=True)]
    widths: list[tuple[Integer, Integer]] = [(0, 0)] * (x.ndim - len(pad) // 2)
    widths += reversed(list(zip(added[::2], added[1::2], strict=True)))

    order = order_of(call.result)
    padded = bz.pad(arrange(x, order), [widths[a] for a in order], value=convert(value, x.dtype))
    x = restore(padded, order)
    for pair in range(len(pad) // 2):
        start = 0 if grows[2 * pair] else -pad[2 * pair]
        x = narrow(x, -1 - pair, start, call.shape[-1 - pair])
    return x


def _pad_in(mode: str, call: Call, x: Value, pad: Shape) -> Value:
    order = call.result_order
    x = arrange(x, order)
    for axis, before, after in zip(reversed(range(x.ndim)), pad[::2], pad[1::2], strict=False):
        x = call_op("pad", x, order.index(axis), before, after, mode=mode)
    return restore(x, order)


for _name, _mode in ("reflection", "reflect"), ("replication", "edge"):
    lowers(f"{_name}_pad1d {_name}_pad2d {_name}_pad3d")(functools.partial(_pad_in, _mode))


@lowers("flip")
def _flip(call: Call, x: Value, dims: Sequence[int]) -> Value:
    return call_op("flip", x, dims) if x.ndim > 0 else x


def _replace(call: Call, x: Value, dim: int, start: Integer, part: Value) -> Value:
    end = start + part.shape[dim]
    parts = [narrow(x, dim, 0, start), part, narrow(x, dim, end, x.shape[dim] - end)]
    return _join(call, [each for each in parts if constant(each.shape[dim]) != 0] or [x], dim)


@lowers("slice_scatter", when=_has_fixed_step)
def _slice_scatter(
    call: Call,
    x: Value,
    source: Value,
    dim: int = 0,
    start: Integer | None = None,
    end: Any = None,
    step: int = 1,
) -> Value:
    count = source.shape[dim]
    if same(call.fake(1).shape[dim], 0):
        return x

    first = _first_of_slice(call, 3, x, dim, start)
    if step == 1:
        return _replace(call, x, dim, first, source)

    offsets = bz.arange(x.shape[dim]) - first
    inside = (offsets >= 0) & (offsets < count * step) & (offsets % step == 0)
    spread = bz.take(convert(source, x.dtype), bz.clip(offsets // step, 0, count - 1), dim)
    inside = inside.reshape([size if a == dim % x.ndim else 1 for a, size in enumerate(x.shape)])
    return bz.where(stretch(inside, x.shape), stretch(spread, x.shape), x)


def _replaces_all(
    result: Any, x: torch.Tensor, source: torch.Tensor, size: Any, stride: Any, offset: Any = None
) -> bool:
    """In the order of the elements, as in the gradient of a global pool with channels last."""
    expected = itertools.accumulate(reversed(size), operator.mul, initial=1)
    steps = zip(reversed(size), reversed(stride), expected, strict=False)
    is_in_order = all(same(count, 1) or same(step, wanted) for count, step, wanted in steps)
    starts_alike = same(x.storage_offset(), 0) and (offset is None or same(offset, 0))
    is_whole = is_dense(x) and same(x.numel(), source.numel())
    return is_in_order and starts_alike and is_whole and order_of(x) == tuple(range(x.dim()))


lowers("as_strided_scatter", when=_replaces_all)(
    lambda call, x, source, *layout: source.reshape(call.shape)
)


@lowers("select_scatter")
def _select_scatter(call: Call, x: Value, source: Value, dim: int, index: Integer) -> Value:
    return _replace(call, x, dim, _position(call, x, dim, index), bz.expand_dims(source, dim))
