"""Reductions, done on the operand's axes in the order in which they lie in memory."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from ... import _functions as bz
from ..._core import DType
from ..._tracing import Size, Value, call_op
from ..table import Call, arrange, convert, lowers, restore, wide

Axes = int | Sequence[int] | None
# Takes the tensor and the axes, and keeps those axes.
Formula = Callable[[Value, list[int]], Value]


def along(call: Call, formula: Formula, x: Value, dim: Axes, *, empty_is_all: bool = True) -> Value:
    if x.ndim == 0:
        return formula(x.reshape([1]), [0])

    axes = [dim] if isinstance(dim, int) else dim
    if axes is None or (not axes and empty_is_all):
        axes = range(x.ndim)
    order = call.order(0)
    return restore(formula(arrange(x, order), [order.index(a % x.ndim) for a in axes]), order)


def kept(reduction: Callable[..., Value]) -> Formula:
    return lambda x, axes: reduction(x, axes, keepdims=True)


def _running(total: Callable[[Value, int], Value]) -> Formula:
    return lambda x, axes: total(x, axes[0])


def _log_sum_exp(x: Value, axes: list[int]) -> Value:
    return call_op("logsumexp", x, axes, keep_dims=True)


def _any_so_far(x: Value, axis: int) -> Value:
    return bz.cumsum(x.astype(DType.i64), axis) > 0


def _all_so_far(x: Value, axis: int) -> Value:
    return ~_any_so_far(~x, axis)


def _accumulation(formula: Formula, on_bool: Formula) -> Callable[..., Value]:
    def lower(call: Call, x: Value, dim: Axes = None, keepdim: bool = False, **named: Any) -> Value:
        x = convert(convert(x, call.dtype), wide(call.dtype))
        return along(call, on_bool if call.dtype == DType.boolean else formula, x, dim)

    return lower


lowers("sum sum.dim_IntList")(_accumulation(kept(bz.sum), kept(bz.max)))
lowers("prod prod.dim_int")(_accumulation(kept(bz.prod), kept(bz.min)))
lowers("mean mean.dim")(_accumulation(kept(bz.mean), kept(bz.mean)))
lowers("amax max")(_accumulation(kept(bz.max), kept(bz.max)))
lowers("amin min")(_accumulation(kept(bz.min), kept(bz.min)))
lowers("logsumexp")(_accumulation(_log_sum_exp, _log_sum_exp))
lowers("cumsum")(_accumulation(_running(bz.cumsum), _running(_any_so_far)))
lowers("cumprod")(_accumulation(_running(bz.cumprod), _running(_all_so_far)))


def _logical(formula: Formula) -> Callable[..., Value]:
    return lambda call, x, dim=None, keepdim=False: along(
        call, formula, convert(x, DType.boolean), dim, empty_is_all=False
    )


lowers("any any.dim any.dims")(_logical(kept(bz.max)))
lowers("all all.dim all.dims")(_logical(kept(bz.min)))


def _position(search: Callable[..., Value]) -> Callable[..., Value]:
    def lower(call: Call, x: Value, dim: int | None = None, keepdim: bool = False) -> Value:
        if dim is None:
            return search(x.reshape([math.prod(x.shape)]), 0)
        return along(call, lambda x, axes: search(x, axes[0], keepdims=True), x, dim)

    return lower


def _extreme(reduction: Callable[..., Value], search: Callable[..., Value]) -> Callable[..., Any]:
    return lambda call, x, dim, keepdim=False: (
        along(call, kept(reduction), x, dim),
        _position(search)(call, x, dim),
    )


lowers("argmax")(_position(bz.argmax))
lowers("argmin")(_position(bz.argmin))
lowers("max.dim")(_extreme(bz.max, bz.argmax))
lowers("min.dim")(_extreme(bz.min, bz.argmin))


def _variance(
    call: Call, x: Value, dim: Axes = None, *, correction: Any = None, keepdim: bool = False
) -> Value:
    def formula(x: Value, axes: list[int]) -> Value:
        variance = bz.var(x, axes, keepdims=True)
        if isinstance(correction, int | float) and correction == 0:
            return variance
        sizes: list[Size] = [x.shape[axis] for axis in axes]
        count = convert(math.prod(sizes), x.dtype)
        freedom = count - convert(1 if correction is None else correction, x.dtype)
        return variance * (count / bz.maximum(freedom, 0))

    return along(call, formula, x, dim)


@lowers("var_mean.correction")
def _variance_and_mean(call: Call, x: Value, dim: Axes = None, **named: Any) -> tuple[Value, Value]:
    x = convert(x, wide(x.dtype))
    return _variance(call, x, dim, **named), along(call, kept(bz.mean), x, dim)


def _for_statistics(call: Call, x: Value) -> Value:
    """Eager takes them in f64 on the CPU, where the square of no f32 overflows."""
    return convert(x, DType.f64 if call.result.is_cpu else wide(x.dtype))


@lowers("var.correction")
def _variance_alone(call: Call, x: Value, dim: Axes = None, **named: Any) -> Value:
    return _variance(call, _for_statistics(call, x), dim, **named)


@lowers("std.correction")
def _deviation(call: Call, x: Value, dim: Axes = None, **named: Any) -> Value:
    return bz.sqrt(_variance_alone(call, x, dim, **named))


@lowers("std_mean.correction")
def _deviation_and_mean(
    call: Call, x: Value, dim: Axes = None, **named: Any
) -> tuple[Value, Value]:
    variance, mean = _variance_and_mean(call, _for_statistics(call, x), dim, **named)
    return bz.sqrt(variance), mean
