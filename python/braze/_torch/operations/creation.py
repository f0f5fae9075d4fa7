"""Tensors made from nothing but a shape: constants, ranges and random numbers."""

import math
from collections.abc import Callable
from typing import Any

from ... import _functions as bz
from ..._core import DType
from ..._tracing import Value
from ..fakes import order_of
from ..table import Call, Kind, convert, is_float, lowers, restore, wide

# Philox 2x32-10, from Salmon, Moraes, Dror and Shaw: "Parallel random numbers: as easy as 1, 2, 3".
_MULTIPLIER = 0xD256D193
_KEY_STEP = 0x9E3779B9
_ROUNDS = 10

# The bits of each type's significand.
_PRECISION = {DType.bf16: 8, DType.f16: 11, DType.f32: 24, DType.f64: 53}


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


def _halves(x: Value) -> tuple[Value, Value]:
    return x.astype(DType.u32), (x >> 32).astype(DType.u32)


def philox(first: Value, second: Value, key: Value) -> tuple[Value, Value]:
    """Two random words from a counter of two and a key of one, all u32."""
    for step in range(_ROUNDS):
        low, high = _halves(first.astype(DType.u64) * _MULTIPLIER)
        first, second = high ^ (key + step * _KEY_STEP % 2**32) ^ second, low
    return first, second


def _random_words(call: Call) -> tuple[Value, Value]:
    """The counter is each element's position in memory, its upper half mixed with the seed's."""
    assert call.seed is not None
    order = order_of(call.result)
    shape = [call.shape[axis] for axis in order]
    counter = bz.arange(math.prod(shape), dtype=DType.u64).reshape(shape)
    (low, high), (key, salt) = _halves(counter), _halves(call.seed.astype(DType.u64))
    first, second = philox(low, high ^ salt, key)
    return restore(first, order), restore(second, order)


def _fraction(word: Value, bits: int, dtype: DType) -> Value:
    """In [0, 1), from the word's upper bits."""
    return (word >> (8 * word.dtype.itemsize - bits)).astype(dtype) * 2.0**-bits


@lowers("rand rand_like", Kind.random)
def _uniform(call: Call, *positional: Any, **named: Any) -> Value:
    word, other = _random_words(call)
    if call.dtype == DType.f64:
        word = word.astype(DType.u64) << 32 | other.astype(DType.u64)
    return _fraction(word, _PRECISION[call.dtype], wide(call.dtype))


@lowers("randn randn_like", Kind.random)
def _normal(call: Call, *positional: Any, **named: Any) -> Value:
    """By the Box-Muller transform."""
    dtype = wide(call.dtype)
    u, v = (_fraction(word, min(_PRECISION[dtype], 32), dtype) for word in _random_words(call))
    return bz.sqrt(-2 * bz.log(1 - u)) * bz.cos(2 * math.pi * v)
