"""Tensors made from nothing but a shape: constants, ranges and random numbers."""

from collections.abc import Callable
from typing import Any

from ... import _functions as bz
from ..._core import DType
from ..._tracing import Value, call_op
from ..table import Call, Kind, convert, is_float, lowers, restore


def _filled(value: Any) -> Callable[..., Value]:
    return lambda call, *positional, **named: _full(call, value)


@lowers("scalar_tensor", Kind.generated)
def _full(call: Call, value: Any, **named: Any) -> Value:
    return bz.broadcast_to(convert(value, call.dtype), call.shape)


# The first operand of these gives only a shape or a type.
lowers("zeros zeros_like new_zeros", Kind.generated)(_filled(0))
lowers("ones ones_like new_ones", Kind.generated)(_filled(1))
lowers("empty.memory_format empty_like new_empty empty_permuted", Kind.generated)(_filled(0))
lowers("full full_like new_full fill.Scalar", Kind.generated)(
    lambda call, *positional, **named: _full(call, positional[-1])
)
lowers("fill.Tensor")(lambda call, x, value: _full(call, value))


def _range(call: Call, start: Any, step: Any) -> Value:
    # PyTorch's own precision differs from device to device; this is the highest of them.
    dtype = DType.f64 if is_float(call.dtype) else DType.i64
    if all(not isinstance(each, float | Value) for each in (start, step)):
        dtype = DType.i64
    return convert(start, dtype) + bz.arange(call.shape[0], dtype=dtype) * convert(step, dtype)


@lowers("arange", Kind.generated)
def _arange(call: Call, end: Any, **named: Any) -> Value:
    return bz.arange(call.shape[0])


@lowers("arange.start arange.start_step", Kind.generated)
def _arange_from(call: Call, start: Any, end: Any, step: Any = 1, **named: Any) -> Value:
    return _range(call, start, step)


@lowers("prims.iota", Kind.generated)
def _iota(call: Call, length: Any, *, start: Any, step: Any, **named: Any) -> Value:
    return _range(call, start, step)


def _drawn(distribution: str) -> Callable[..., Value]:
    def lower(call: Call, *positional: Any, **named: Any) -> Value:
        """Each element's counter is its position in memory."""
        order = call.result_order
        shape = [call.shape[axis] for axis in order]
        return restore(call_op(distribution, call.seed, shape, call.dtype), order)

    return lower


lowers("rand rand_like", Kind.random)(_drawn("random_uniform"))
lowers("randn randn_like", Kind.random)(_drawn("random_normal"))
