"""Operations on each element by itself, with PyTorch's promotion of types."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import torch

from ... import _functions as bz
from ..._core import DType
from ..._tracing import Size, Value, call_op, to_dtype
from ..internals import outside_of_tracing, statically_known_true
from ..table import (
    Call,
    Kind,
    arrange,
    convert,
    is_float,
    lowers,
    restore,
    stretch,
    wide,
    with_rank,
)

Operand = Value | Size | float
Formula = Callable[..., Value]

# These exponents become products, which lose less than pow's 4 ulp.
_SMALL_EXPONENTS = range(-2, 5)

# ATen and graph text agree on these.
_SAME_NAMES = """
    neg sqrt rsqrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan atan2
    sinh cosh tanh asinh acosh atanh erf sigmoid relu silu fmax fmin
"""


def elementwise(call: Call, formula: Formula, *operands: Value) -> Value:
    """Works in the order of the result's memory, so that no kernel sees a transpose."""
    order = call.result_order
    shape = [call.shape[axis] for axis in order]
    arranged = (stretch(arrange(with_rank(x, len(order)), order), shape) for x in operands)
    return restore(formula(*arranged), order)


def arithmetic(call: Call, formula: Formula, *operands: Operand, steps: bool = False) -> Value:
    """In the result's type. One step on 16-bit floats alone needs no casts to be done in f32."""
    plain = not steps and all(isinstance(x, Value) and x.dtype == call.dtype for x in operands)
    dtype = call.dtype if plain else wide(call.dtype)
    return elementwise(call, formula, *(convert(x, dtype) for x in operands))


def _register(
    formulas: dict[str, Formula | str], *, steps: bool, **conditions: Callable[..., bool]
) -> None:
    """A string names a function of graph text."""
    for names, given in formulas.items():
        formula = _named(given) if isinstance(given, str) else given
        lowers(names, Kind.work, **conditions)(
            lambda call, *xs, f=formula: arithmetic(call, f, *xs, steps=steps)
        )


def _named(name: str) -> Formula:
    return functools.partial(call_op, name)


def _on_floats(formula: Formula) -> Formula:
    return lambda x: formula(x) if is_float(x.dtype) else x


def add(a: Value, b: Value) -> Value:
    return a | b if a.dtype == DType.boolean else a + b


def multiply(a: Value, b: Value) -> Value:
    return a & b if a.dtype == DType.boolean else a * b


def _sign(x: Value) -> Value:
    """PyTorch's is 0 for NaN."""
    sign = call_op("sign", x)
    return bz.where(x != x, 0, sign) if is_float(x.dtype) else sign


def _softplus(x: Value, beta: Operand = 1, threshold: Operand = 20) -> Value:
    return bz.where(x * beta > threshold, x, call_op("softplus", x * beta) / beta)


_register(
    {
        **{name: name for name in _SAME_NAMES.split()},
        "abs": lambda x: x if x.dtype == DType.boolean else abs(x),
        "bitwise_not": operator.invert,
        "floor": _on_floats(bz.floor),
        "ceil": _on_floats(bz.ceil),
        "trunc": _on_floats(bz.trunc),
        "round": _on_floats(bz.round),
        "sign sgn": _sign,
        "reciprocal": lambda x: 1 / x,
        "mul.Tensor mul.Scalar": multiply,
        "div.Tensor div.Scalar true_divide.Tensor": operator.truediv,
        "maximum clamp_min.Tensor": bz.maximum,
        "minimum clamp_max.Tensor": bz.minimum,
        "bitwise_and.Tensor bitwise_and.Scalar bitwise_and.Scalar_Tensor": operator.and_,
        "bitwise_or.Tensor bitwise_or.Scalar bitwise_or.Scalar_Tensor": operator.or_,
        "bitwise_xor.Tensor bitwise_xor.Scalar bitwise_xor.Scalar_Tensor": operator.xor,
        "bitwise_left_shift.Tensor bitwise_left_shift.Tensor_Scalar": operator.lshift,
        "__lshift__.Tensor __lshift__.Scalar": operator.lshift,
        "bitwise_right_shift.Tensor bitwise_right_shift.Tensor_Scalar": operator.rshift,
        "__rshift__.Tensor __rshift__.Scalar": operator.rshift,
    },
    steps=False,
)

_register({"floor_divide floor_divide.Scalar": "floor_divide"}, steps=True)

_register(
    {
        "celu": "celu",
        "elu": "elu",
        "hardsigmoid": "hard_sigmoid",
        "hardswish": "hard_swish",
        "leaky_relu": "leaky_relu",
        "mish": "mish",
        "softplus": _softplus,
    },
    steps=True,
    when=lambda result, x, *others: x.is_floating_point(),
)


@lowers("add.Tensor add.Scalar")
def _add(call: Call, a: Operand, b: Operand, alpha: Operand = 1) -> Value:
    if isinstance(alpha, int | float) and alpha == 1:
        return arithmetic(call, add, a, b)
    return arithmetic(call, lambda a, b, c: add(a, multiply(b, c)), a, b, alpha, steps=True)


@lowers("sub.Tensor sub.Scalar")
def _subtract(call: Call, a: Operand, b: Operand, alpha: Operand = 1) -> Value:
    if isinstance(alpha, int | float) and alpha == 1:
        return arithmetic(call, operator.sub, a, b)
    return arithmetic(call, lambda a, b, c: a - b * c, a, b, alpha, steps=True)


@lowers("rsub.Tensor rsub.Scalar")
def _subtract_from(call: Call, a: Operand, b: Operand, alpha: Operand = 1) -> Value:
    return _subtract(call, b, a, alpha)


@lowers("div.Tensor_mode div.Scalar_mode")
def _divide(call: Call, a: Operand, b: Operand, *, rounding_mode: str | None) -> Value:
    names = {None: "div", "floor": "floor_divide", "trunc": "trunc_divide"}
    return arithmetic(call, _named(names[rounding_mode]), a, b, steps=True)


def _remainder(formula: Formula) -> Callable[[Call, Operand, Operand], Value]:
    """Unlike other arithmetic, it rounds a number to the tensor's type first."""
    return lambda call, a, b: arithmetic(call, formula, *(convert(x, call.dtype) for x in (a, b)))


lowers("fmod.Tensor fmod.Scalar")(_remainder(bz.fmod))
lowers("remainder.Tensor remainder.Scalar remainder.Scalar_Tensor")(_remainder(operator.mod))


def _whole_power(x: Value, exponent: int) -> Value:
    if exponent <= 1:
        return x if exponent == 1 else convert(1, x.dtype)
    half = _whole_power(x, exponent // 2)
    return multiply(multiply(half, half), x) if exponent % 2 else multiply(half, half)


def _has_power(result: torch.Tensor, base: Any, exponent: Any) -> bool:
    """Eager refuses a negative number as the exponent of integers, though not in a tensor."""
    if isinstance(exponent, torch.Tensor):
        return bool(result.dtype != torch.bool)
    return result.is_floating_point() or (isinstance(exponent, int) and exponent >= 0)


@lowers("pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar", when=_has_power)
def _power(call: Call, base: Operand, exponent: Operand) -> Value:
    if isinstance(base, int | float) and base == 2 and is_float(call.dtype):
        return arithmetic(call, bz.exp2, exponent)
    if not isinstance(exponent, int | float):
        return arithmetic(call, operator.pow, base, exponent)

    def formula(x: Value) -> Value:
        if abs(exponent) == 0.5:
            return bz.sqrt(x) if exponent > 0 else bz.rsqrt(x)
        if is_float(x.dtype) and exponent not in _SMALL_EXPONENTS:
            return x**exponent
        power = _whole_power(x, int(abs(exponent)))
        return bz.broadcast_to(power if exponent >= 0 else 1 / power, x.shape)

    return arithmetic(call, formula, base, steps=True)


@lowers("gelu")
def _gelu(call: Call, x: Value, *, approximate: str = "none") -> Value:
    return arithmetic(call, bz.gelu_tanh if approximate == "tanh" else bz.gelu, x)


def _has_bounds_in_range(result: torch.Tensor, *positional: Any, **named: Any) -> bool:
    """Releases differ on a bound that a type of integers cannot hold: it wraps, or is ignored."""
    if result.is_floating_point() or result.dtype in (torch.bool, torch.int64):
        return True
    limits = torch.iinfo(result.dtype)
    # A symbolic integer is nearly always a size, which 32 bits hold.
    kinds = (int, torch.SymInt) if result.itemsize < 4 else (int,)
    bounds = [each for each in (*positional, *named.values()) if isinstance(each, kinds)]
    return all(statically_known_true((limits.min <= n) & (n <= limits.max)) for n in bounds)


@lowers("clamp_max", when=_has_bounds_in_range)
def _clamp_max(call: Call, x: Value, max: Operand) -> Value:
    return _clamp(call, x, max=max)


@lowers("clamp clamp.Tensor clamp_min", when=_has_bounds_in_range)
def _clamp(call: Call, x: Value, min: Operand | None = None, max: Operand | None = None) -> Value:
    if min is not None:
        x = arithmetic(call, bz.maximum, x, min)
    return x if max is None else arithmetic(call, bz.minimum, x, max)


@lowers("where.self")
def _where(call: Call, condition: Value, a: Value, b: Value) -> Value:
    choices = (convert(x, call.dtype) for x in (a, b))
    return elementwise(call, bz.where, convert(condition, DType.boolean), *choices)


@lowers("masked_fill.Scalar masked_fill.Tensor")
def _masked_fill(call: Call, x: Value, mask: Value, value: Value) -> Value:
    return _where(call, mask, value, x)


def _common_type(*fakes: Any) -> torch.dtype:
    """Only the kinds and ranks of the operands count, so each is replaced by a tiny one."""
    numbers = {torch.SymInt: 1, torch.SymFloat: 1.0, torch.SymBool: True}
    with outside_of_tracing():
        return torch.result_type(
            *(
                torch.empty([0] * min(x.dim(), 1), dtype=x.dtype, device="meta")
                if isinstance(x, torch.Tensor)
                else numbers.get(type(x), x)
                for x in fakes
            )
        )


def _comparison(formula: Formula) -> Callable[[Call, Operand, Operand], Value]:
    def lower(call: Call, a: Operand, b: Operand) -> Value:
        dtype = to_dtype(_common_type(call.fake(0), call.fake(1)))
        return elementwise(call, formula, convert(a, dtype), convert(b, dtype))

    return lower


def _logical(formula: Formula) -> Callable[..., Value]:
    return lambda call, *xs: elementwise(call, formula, *(convert(x, DType.boolean) for x in xs))


def _test_of_floats(formula: Formula) -> Callable[[Call, Value], Value]:
    return lambda call, x: elementwise(
        call, formula, x if is_float(x.dtype) else x.astype(DType.f32)
    )


for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    lowers(f"{_name}.Tensor {_name}.Scalar")(_comparison(getattr(operator, _name)))

lowers("logical_and")(_logical(operator.and_))
lowers("logical_or")(_logical(operator.or_))
lowers("logical_xor")(_logical(operator.xor))
lowers("logical_not")(_logical(operator.invert))

lowers("isnan")(_test_of_floats(_named("isnan")))
lowers("isinf")(_test_of_floats(_named("isinf")))
lowers("isposinf")(_test_of_floats(lambda x: x == math.inf))
lowers("isneginf")(_test_of_floats(lambda x: x == -math.inf))


@lowers("clone lift_fresh_copy _to_copy prims.convert_element_type")
def _copy(call: Call, x: Value, *positional: Any, **named: Any) -> Value:
    return elementwise(call, lambda x: convert(x, call.dtype), x)


@lowers("copy")
def _copy_over(call: Call, destination: Value, source: Value, non_blocking: bool = False) -> Value:
    return _copy(call, source)
