"""Matmuls."""

from typing import Any

import torch

from ... import _functions as bz
from ..._tracing import Value, call_op
from ..fakes import Integer, Order, example_of, same
from ..table import (
    Call,
    arrange,
    constant,
    convert,
    lowers,
    named_arguments,
    narrow,
    overloads,
    restore,
    stretch,
    wide,
)

# cuBLAS uses a GPU's newest matrix instructions only on rows that are whole multiples of 16 bytes.
ROW_MULTIPLE = 8
# From about here on, a matmul takes longer than the copies that pad its operands.
_SMALLEST_PADDED = 256

(_SCALED_MATMUL,) = overloads("_scaled_mm")


def allows_tf32(x: torch.Tensor, settings: Any) -> bool:
    """Braze's own f32 stays as accurate as f32, and is slower for it."""
    return bool(x.is_cuda and x.dtype == torch.float32 and settings.fp32_precision == "tf32")


def is_on_hopper(x: torch.Tensor) -> bool:
    return bool(x.is_cuda and torch.cuda.get_device_capability(x.device)[0] == 9)


def _uses_tf32(result: torch.Tensor, *positional: Any, **named: Any) -> bool:
    return result.dim() > 1 and allows_tf32(result, torch.backends.cuda.matmul)


def _on_floats(result: Any, *positional: Any, **named: Any) -> bool:
    return bool(result.is_floating_point())


def matmul(a: Value, b: Value) -> Value:
    return a @ stretch(b, [*a.shape[:-2], a.shape[-1], b.shape[-1]])


def is_worth_padding(result: torch.Tensor, *sizes: Integer) -> bool:
    """Of a matmul with these three sizes."""
    is_large = min(map(example_of, sizes)) >= _SMALLEST_PADDED
    return is_large and result.is_cuda and result.itemsize == 2


def _padded(x: Value, order: Order, extra: tuple[int, int]) -> Value:
    return restore(bz.pad(arrange(x, order), [(0, extra[axis]) for axis in order]), order)


@lowers("mm bmm", when=_on_floats, is_slower=_uses_tf32)
def _padded_matmul(call: Call, a: Value, b: Value) -> Value:
    """The operands are the operation's last two. Large ones with odd rows are padded for a GPU."""
    sizes = (*call.fake(-2).shape[-2:], call.fake(-1).shape[-1])
    if a.ndim != 2 or not is_worth_padding(call.result, *sizes):
        return matmul(a, b)

    m, k, n = (-(constant(size) or 0) % ROW_MULTIPLE for size in (*a.shape, b.shape[1]))
    if is_on_hopper(call.result) and call.order(-1) == (1, 0):
        n = 0  # Braze's own kernel stores odd rows.
    b = stretch(b, [a.shape[1], b.shape[1]])
    product = _padded(a, call.order(-2), (m, k)) @ _padded(b, call.order(-1), (k, n))
    return narrow(narrow(product, 0, 0, a.shape[0]), 1, 0, b.shape[1])


@lowers("mv dot", when=_on_floats)
def _gemv(call: Call, a: Value, b: Value) -> Value:
    dtype = wide(call.dtype)
    return bz.sum(convert(a, dtype) * stretch(convert(b, dtype), a.shape), -1)


def _scaled(x: Value, factor: Any) -> Value:
    if isinstance(factor, int | float) and factor == 1:
        return x
    return convert(convert(x, wide(x.dtype)) * convert(factor, wide(x.dtype)), x.dtype)


@lowers("addmm baddbmm addmv", when=_on_floats, is_slower=_uses_tf32)
def _add_matmul(
    call: Call, x: Value, a: Value, b: Value, *, beta: Any = 1, alpha: Any = 1
) -> Value:
    product = (_padded_matmul if b.ndim > 1 else _gemv)(call, a, b)
    product = _scaled(stretch(product, call.shape), alpha)
    if isinstance(beta, int | float) and beta == 0:
        return product  # Even a NaN in x is ignored.
    return product + stretch(_scaled(convert(x, product.dtype), beta), call.shape)


def _widening_matmul(a: Value, b: Value) -> Value:
    return call_op("widening_matmul", a, stretch(b, [a.shape[1], b.shape[1]]))


def _is_on_a_gpu(result: torch.Tensor, *positional: Any, **named: Any) -> bool:
    return bool(result.is_cuda)


lowers("_int_mm", is_slower=_is_on_a_gpu)(lambda call, a, b: _widening_matmul(a, b))


def _has_plain_scales(result: torch.Tensor, *positional: Any, **named: Any) -> bool:
    """One for each operand, or one for each of its rows or columns."""
    given = named_arguments(_SCALED_MATMUL, positional, named)
    first, second = given["scale_a"], given["scale_b"]
    fits = all(
        same(scale.numel(), 1) or (scale.dim() == 2 and all(map(same, scale.shape, shape)))
        for scale, shape in ((first, (result.shape[0], 1)), (second, (1, result.shape[1])))
    )
    return fits and first.dtype == torch.float32 and given.get("scale_result") is None


@lowers("_scaled_mm", when=_has_plain_scales, is_slower=_is_on_a_gpu)
def _scaled_matmul(call: Call, *positional: Any, **named: Any) -> Value:
    given = named_arguments(call.node.target, positional, named)
    product = _widening_matmul(given["self"], given["mat2"])
    for scale in given["scale_a"], given["scale_b"]:
        product *= stretch(scale, product.shape)
    if given.get("bias") is not None:
        product += stretch(convert(given["bias"], product.dtype), product.shape)
    return product
