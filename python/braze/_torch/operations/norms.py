"""Softmax and the normalisations: the registry's, in the order in which the operand lies in memory.

PyTorch's also give their statistics, for the backward graph. Those are parts of the composite, and
are computed once.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch

from ... import _functions as bz
from ..._tracing import Value, call_op
from ..fakes import fake_of, order_of
from ..table import (
    LOWERINGS,
    Call,
    Kind,
    Lowering,
    arrange,
    convert,
    lowers,
    named_arguments,
    restore,
    stretch,
    wide,
)
from .convolutions import channels_last, channels_second
from .pointwise import elementwise
from .reductions import Formula, along, kept


def _on_floats(result: Any, x: torch.Tensor, *positional: Any, **named: Any) -> bool:
    return bool(x.is_floating_point())


def _widened(x: Value) -> Value:
    return convert(x, wide(x.dtype))


def _composite(name: str, *rest: Any) -> Formula:
    return lambda x, axes: call_op(name, x, axes, *rest)


def _softmax(name: str, call: Call, x: Value, dim: int, half_to_float: bool) -> Value:
    return along(call, _composite(name), _widened(x), dim)


lowers("_softmax", when=_on_floats)(functools.partial(_softmax, "softmax"))
lowers("_log_softmax", when=_on_floats)(functools.partial(_softmax, "log_softmax"))


@lowers("_safe_softmax", when=_on_floats)
def _safe_softmax(call: Call, x: Value, dim: int, dtype: Any = None) -> Value:
    def formula(x: Value, axes: list[int]) -> Value:
        is_blind = bz.max(x, axes, keepdims=True) == -math.inf
        return bz.where(is_blind, 0, call_op("softmax", x, axes))

    return along(call, formula, _widened(convert(x, call.dtype)), dim)


def with_row_statistics(
    x: torch.Tensor, dim: int, half_to_float: bool, softmax: Any
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Either softmax, and each row's maximum and sum of exponentials."""
    exact = x.to(torch.promote_types(x.dtype, torch.float32))
    peak = exact.amax(dim, keepdim=True)
    return softmax(x, dim, half_to_float), peak, (exact - peak).exp().sum(dim, keepdim=True)


def _with_row_statistics(
    call: Call, x: Value, dim: int, half_to_float: bool, softmax: Any
) -> list[Value]:
    def total(x: Value, axes: list[int]) -> Value:
        return bz.sum(bz.exp(x - bz.max(x, axes, keepdims=True)), axes, keepdims=True)

    statistics = [along(call, each, _widened(x), dim) for each in (kept(bz.max), total)]
    return [LOWERINGS[softmax].lower(call, x, dim, half_to_float), *statistics]


LOWERINGS[with_row_statistics] = Lowering(_with_row_statistics, Kind.work)


def _affine(call: Call, unit: Value, weight: Value | None, bias: Value | None) -> Value:
    if weight is not None:
        unit = elementwise(call, lambda x, y: x * y, unit, convert(weight, unit.dtype))
    if bias is not None:
        unit = elementwise(call, lambda x, y: x + y, unit, convert(bias, unit.dtype))
    return unit


@lowers("native_layer_norm", when=_on_floats)
def _layer_norm(
    call: Call,
    x: Value,
    shape: Sequence[Any],
    weight: Value | None,
    bias: Value | None,
    epsilon: float,
) -> list[Value]:
    formulas = _composite("layer_norm", epsilon), kept(bz.mean), kept(bz.var)
    unit, mean, variance = (along(call, f, _widened(x), range(-len(shape), 0)) for f in formulas)
    return [_affine(call, unit, weight, bias), mean, bz.rsqrt(variance + epsilon)]


@lowers("_fused_rms_norm", when=_on_floats)
def _rms_norm(
    call: Call, x: Value, shape: Sequence[Any], weight: Value | None, epsilon: float | None
) -> list[Value]:
    if epsilon is None:
        epsilon = torch.finfo(torch.promote_types(call.result.dtype, torch.float32)).eps

    formulas = _composite("rms_norm", epsilon), lambda x, axes: kept(bz.mean)(x * x, axes)
    unit, square = (along(call, f, _widened(x), range(-len(shape), 0)) for f in formulas)
    return [_affine(call, unit, weight, None), bz.rsqrt(square + epsilon)]


@lowers("native_group_norm", when=_on_floats)
def _group_norm(
    call: Call,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    batch: Any,
    channels: Any,
    area: Any,
    groups: int,
    epsilon: float,
) -> list[Value]:
    """Stays in the shape of the groups to the end, so that it is one reduction."""
    # On a GPU, PyTorch first asks for a contiguous copy, which is never made.
    source: Any = call.node.args[0]
    source = source.args[0] if source.target is torch.ops.aten.clone.default else source
    is_last = x.ndim > 2 and order_of(fake_of(source)) == (0, *range(2, x.ndim), 1)
    grouped, area = [groups, x.shape[1] // groups], math.prod(x.shape[2:])
    x = channels_last(x) if is_last else x
    rows = _widened(x).reshape([x.shape[0], *([area, *grouped] if is_last else [*grouped, area])])
    axes, per_channel = ((1, 3), grouped) if is_last else ((2, 3), [*grouped, 1])

    y = call_op("layer_norm", rows, axes, epsilon)
    y = y if weight is None else y * convert(weight, y.dtype).reshape(per_channel)
    y = y if bias is None else y + convert(bias, y.dtype).reshape(per_channel)
    y = convert(y, call.dtype).reshape(x.shape)
    y = channels_second(y) if is_last else y
    return [y, bz.mean(rows, axes), bz.rsqrt(bz.var(rows, axes) + epsilon)]


@lowers(
    """
    _native_batch_norm_legit.no_stats _native_batch_norm_legit_functional
    _native_batch_norm_legit_no_training
    """,
    when=_on_floats,
)
def _batch_norm(call: Call, x: Value, *positional: Any) -> list[Value]:
    given = named_arguments(call.node.target, (x, *positional), {})
    order, epsilon, momentum = call.result_order, given["eps"], given["momentum"]
    x, channels = _widened(arrange(x, order)), order.index(1)
    axes = [axis for axis in range(x.ndim) if axis != channels]

    def per_channel(name: str) -> Value | None:
        if given.get(name) is None:
            return None
        values = stretch(convert(given[name], x.dtype).reshape(-1), [x.shape[channels]])
        return values.reshape([1 if axis in axes else size for axis, size in enumerate(x.shape)])

    running: list[Any] = [per_channel("running_mean"), per_channel("running_var")]
    mean, variance = running
    if given.get("training"):
        mean, variance = (kept(each)(x, axes) for each in (bz.mean, bz.var))
        count = convert(math.prod(x.shape[axis] for axis in axes), x.dtype)
        news = mean, variance * (count / (count - 1))
        running = [
            new if old is None else momentum * new + (1 - momentum) * old
            for new, old in zip(news, running, strict=True)
        ]

    scale, weight, bias = bz.rsqrt(variance + epsilon), per_channel("weight"), per_channel("bias")
    if given.get("training"):
        # From the statistics that are saved, so that a backward graph can repeat its bits.
        y = (x - mean) * (scale if weight is None else scale * weight)
        y = y if bias is None else y + bias
    else:
        y = call_op("batch_norm", x, mean, variance, weight, bias, epsilon)
    return [restore(y, order), *(each.reshape(-1) for each in (mean, scale, *running))]


def has_plain_order(x: torch.Tensor, ord: Any = 2, *positional: Any, **named: Any) -> bool:
    """Whether the registry has this vector norm."""
    return x.is_floating_point() and isinstance(ord, int | float) and 0 < ord < math.inf


@lowers("linalg_vector_norm", when=lambda result, *given, **named: has_plain_order(*given))
def _vector_norm(
    call: Call, x: Value, ord: float = 2, dim: Any = None, keepdim: bool = False, **named: Any
) -> Value:
    return along(
        call, _composite("vector_norm", float(ord), True), _widened(convert(x, call.dtype)), dim
    )
