"""Pools and their gradients."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from ... import _functions as bz
from ..._core import DType
from ..._tracing import Size, Value, call_op
from ..internals import statically_known_true, tree_leaves
from ..table import (
    Call,
    Shape,
    arrange,
    convert,
    lowers,
    named_arguments,
    restore,
    stretch,
    wide,
    with_rank,
)
from .convolutions import channels_last, channels_second, for_each_axis


class _Window(NamedTuple):
    """In the order of the registry's parameters."""

    kernel: list[int]
    strides: list[int]
    dilations: list[int]
    before: list[int]


def _given(call: Call, positional: Sequence[Any]) -> tuple[dict[str, Any], _Window]:
    given = named_arguments(call.node.target, positional, {})
    rank = 3 if "3d" in str(call.node.target) else 2
    kernel = given["kernel_size"]
    parts = (
        kernel,
        given.get("stride") or kernel,
        given.get("dilation", [1]),
        given.get("padding", [0]),
    )
    return given, _Window(*(for_each_axis(each, rank) for each in parts))


def _is_plain(result: Any, x: torch.Tensor, *others: Any) -> bool:
    is_symbolic = any(isinstance(each, torch.SymInt) for each in tree_leaves(others))
    return x.is_floating_point() and not is_symbolic


def _batched(x: Value, window: _Window) -> Value:
    return with_rank(x, len(window.kernel) + 2)


def _along(values: Value, axes: Sequence[int], rank: int) -> Value:
    """Puts its axes at these places."""
    sizes = dict(zip(axes, values.shape, strict=True))
    return values.reshape([sizes.get(axis, 1) for axis in range(rank)])


def _spread(x: Value, places: dict[int, Value]) -> tuple[Value, list[int]]:
    """Each of these axes becomes the two of its indices. Also gives where each pair starts."""
    for axis in sorted(places, reverse=True):
        x = bz.take(x, places[axis], axis)
    return x, [axis + sum(other < axis for other in places) for axis in places]


def _taps(size: Size, outputs: Any, kernel: int, stride: int, dilation: int, before: int) -> Value:
    """The elements under each window. A tap in the padding repeats the nearest that is not."""
    start = bz.expand_dims(bz.arange(outputs) * stride - before, 1)
    tap = bz.arange(kernel)
    if dilation > 1:
        tap = bz.clip(tap, -(start // dilation), (size - 1 - start) // dilation)
    return bz.clip(start + tap * dilation, 0, size - 1)


@lowers("max_pool2d_with_indices max_pool3d_with_indices", when=_is_plain)
def _max_pool(call: Call, x: Value, *positional: Any) -> list[Value]:
    _, window = _given(call, (x, *positional))
    rank = len(window.kernel)
    space, outputs = x.shape[-rank:], call.shape[-rank:]
    if not any(user.args[1] == 1 and user.users for user in call.node.users):
        return [call_op("max_pool", _batched(x, window), *window, outputs)]

    # The first of equal maxima has the least index.
    order = call.order(0)
    axes = [order.index(axis) for axis in range(x.ndim - rank, x.ndim)]
    places = dict(zip(axes, map(_taps, space, outputs, *window), strict=True))
    values, firsts = _spread(arrange(x, order), places)
    index: Any = 0
    for size, first, taps in zip(space, firsts, places.values(), strict=True):
        index = index * size + _along(taps, (first, first + 1), values.ndim)

    if statically_known_true(math.prod(call.fake(0).shape[-rank:]) < 2**31):
        index = index.astype(DType.i32)

    seconds = [first + 1 for first in firsts]
    greatest = bz.max(values, seconds, keepdims=True)
    is_found = (values == greatest) | (values != values)
    least = bz.min(bz.where(is_found, index, convert(math.prod(space), index.dtype)), seconds)
    return [restore(each, order) for each in (greatest.reshape(least.shape), least)]


@lowers("max_pool2d_with_indices_backward max_pool3d_with_indices_backward", when=_is_plain)
def _max_pool_backward(call: Call, gradient: Value, *positional: Any) -> Value:
    """Each element asks the few windows that hold it. The indices may have any type."""
    given, window = _given(call, (gradient, *positional))
    rank, order = len(window.kernel), call.result_order
    space, outputs = call.shape[-rank:], gradient.shape[-rank:]
    axes = [order.index(axis) for axis in range(gradient.ndim - rank, gradient.ndim)]

    def holders(size: Any, kernel: int, stride: int, dilation: int, before: int) -> Value:
        last = bz.expand_dims((bz.arange(size) + before) // stride, 1)
        return last - bz.arange((kernel - 1) * dilation // stride + 1)

    windows = list(map(holders, space, *window))
    places = {a: bz.clip(w, 0, n - 1) for a, w, n in zip(axes, windows, outputs, strict=True)}
    terms, firsts = _spread(arrange(gradient, order), places)
    indices, _ = _spread(arrange(stretch(given["indices"], gradient.shape), order), places)

    own: Any = 0
    for size, first in zip(space, firsts, strict=True):
        own = own * size + _along(bz.arange(size), [first], terms.ndim)
    is_chosen = indices == own.astype(indices.dtype)
    for first, each, count in zip(firsts, windows, outputs, strict=True):
        is_chosen &= _along((each >= 0) & (each < count), (first, first + 1), terms.ndim)
    return restore(bz.sum(bz.where(is_chosen, terms, 0), [first + 1 for first in firsts]), order)


def _counted_padding(given: dict[str, Any], window: _Window) -> list[int] | None:
    return window.before if given.get("count_include_pad", True) else None


@lowers("avg_pool2d avg_pool3d", when=_is_plain)
def _average_pool(call: Call, x: Value, *positional: Any) -> Value:
    given, window = _given(call, (x, *positional))
    x, outputs = _batched(x, window), call.shape[-len(window.kernel) :]
    if divisor := given.get("divisor_override"):
        total = call_op("sum_pool", convert(x, wide(x.dtype)), *window, outputs)
        return total / convert(divisor, total.dtype)
    return call_op("average_pool", x, *window, outputs, _counted_padding(given, window))


@lowers("avg_pool2d_backward avg_pool3d_backward", when=_is_plain)
def _average_pool_backward(call: Call, gradient: Value, *positional: Any) -> Value:
    given, window = _given(call, (gradient, *positional))
    dy, space = _batched(gradient, window), call.shape[-len(window.kernel) :]
    if divisor := given.get("divisor_override"):
        arguments = (*window, space, wide(dy.dtype))
        total = call_op("sliding_window", channels_last(dy), "sum", *arguments, transposed=True)
        return channels_second(total) / convert(divisor, total.dtype)
    return call_op("average_pool_gradient", dy, *window, space, _counted_padding(given, window))


def _divides(whole: torch.Tensor, pooled: torch.Tensor) -> bool:
    """Whether the windows of an adaptive pool are all alike."""
    sizes = zip(whole.shape[-2:], pooled.shape[-2:], strict=True)
    is_even = all(
        isinstance(n, int) and isinstance(m, int) and n >= m > 0 and n % m == 0 for n, m in sizes
    )
    return whole.is_floating_point() and is_even


def _even_window(space: Shape, outputs: Shape) -> _Window:
    kernel = [int(n) // int(m) for n, m in zip(space, outputs, strict=True)]
    return _Window(kernel, kernel, [1, 1], [0, 0])


@lowers("_adaptive_avg_pool2d", when=lambda result, x, sizes: _divides(x, result))
def _adaptive_pool(call: Call, x: Value, sizes: Any) -> Value:
    window = _even_window(x.shape[-2:], call.shape[-2:])
    return call_op("average_pool", _batched(x, window), *window, call.shape[-2:])


@lowers("_adaptive_avg_pool2d_backward", when=lambda result, dy, x: _divides(x, dy))
def _adaptive_pool_backward(call: Call, dy: Value, x: Value) -> Value:
    window = _even_window(call.shape[-2:], dy.shape[-2:])
    return call_op("average_pool_gradient", _batched(dy, window), *window, call.shape[-2:])
