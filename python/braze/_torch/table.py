"""The table of the ATen operations that Braze compiles, and what their lowerings share."""

import enum
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import fx

from .. import _functions as bz
from .._core import DType
from .._tracing import Size, Value, call_op, to_dim, to_dtype
from .fakes import Order, fake_of, order_of, tensors_in
from .internals import find_operation, outside_of_tracing, schema_of

Shape = Sequence[Size | int]
Function = TypeVar("Function", bound=Callable[..., Any])

# Halfway from 448, the largest f8e4m3, to the number that would follow it.
_LARGEST_ROUNDED_TO_FP8 = 464


class Kind(enum.Enum):
    work = enum.auto()
    # Shares its first operand's memory. Every region that reads it lowers it again.
    view = enum.auto()
    # Has no tensor to read, so it is computed wherever it is used and stored only for PyTorch.
    generated = enum.auto()
    # Takes a seed from PyTorch's generator.
    random = enum.auto()


@dataclass(frozen=True)
class Lowering:
    # Takes a Call and then the operation's arguments: a Value for a tensor or a symbolic float or
    # bool, and a Size for a symbolic integer. Its results are cast and reshaped to PyTorch's.
    lower: Callable[..., Any]
    kind: Kind
    # Takes the fake values of the result and then of the arguments.
    accepts: Callable[..., bool] = lambda *positional, **named: True
    # Takes the same. Where it holds, PyTorch's kernel runs unless `fallback` is off.
    is_slower: Callable[..., bool] = lambda *positional, **named: False


LOWERINGS: dict[Any, Lowering] = {}


def overloads(names: str) -> list[Any]:
    """Reads "add.Tensor relu prims.iota"."""
    found = []
    for name in names.split():
        space, operation, *overload = (name if name.startswith("prims.") else f"aten.{name}").split(
            "."
        )
        found.append(find_operation(space, operation, *overload or ["default"]))
    return found


def named_arguments(operation: Any, positional: Any, named: Any) -> dict[str, Any]:
    names = (argument.name for argument in schema_of(operation).arguments)
    return dict(zip(names, positional, strict=False)) | dict(named)


CASTS = overloads("_to_copy prims.convert_element_type")
# Those with a whole quotient, or a remainder.
DIVISIONS = overloads(
    "floor_divide floor_divide.Scalar div.Tensor_mode div.Scalar_mode fmod.Tensor fmod.Scalar "
    "remainder.Tensor remainder.Scalar remainder.Scalar_Tensor"
)


def lowers(
    names: str,
    kind: Kind = Kind.work,
    when: Callable[..., bool] = Lowering.accepts,
    is_slower: Callable[..., bool] = Lowering.is_slower,
) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        lowering = Lowering(function, kind, when, is_slower)
        LOWERINGS.update(dict.fromkeys(overloads(names), lowering))
        return function

    return register


@dataclass(frozen=True)
class Call:
    """One use of an operation. The type and shape are those of its first result."""

    node: fx.Node
    shape: Shape
    # Of rank 0, for a random operation.
    seed: Value | None

    @property
    def result(self) -> torch.Tensor:
        return next(tensors_in(fake_of(self.node)))

    @property
    def dtype(self) -> DType:
        return to_dtype(self.result.dtype)

    @property
    def result_order(self) -> Order:
        return order_of(self.result)

    def fake(self, position: int) -> Any:
        return fake_of(self.node.args[position])

    def order(self, position: int) -> Order:
        return order_of(self.fake(position))


def is_float(dtype: DType) -> bool:
    return dtype in (DType.f8e4m3, DType.f8e5m2, DType.f16, DType.bf16, DType.f32, DType.f64)


def wide(dtype: DType) -> DType:
    """What PyTorch computes a type in."""
    return DType.f32 if dtype in (DType.f16, DType.bf16) else dtype


@functools.cache
def _fp8_overflows_to_nan() -> bool:
    """That depends on PyTorch's release. Braze's own cast saturates."""
    with outside_of_tracing():
        return bool(torch.tensor(math.inf, device="cpu").to(torch.float8_e4m3fn).float().isnan())


def convert(x: Value | Size | float, dtype: DType) -> Value:
    """As PyTorch converts a tensor or a number."""
    if isinstance(x, Size):
        x = x.astype(dtype if is_float(dtype) else DType.i64)
    elif isinstance(x, float):
        x = bz.full((), x, dtype if is_float(dtype) else DType.f64)
    elif isinstance(x, int):
        x = bz.full((), x, dtype if is_float(dtype) else DType.i64 if x < 2**63 else DType.u64)

    if x.dtype == dtype:
        return x
    if is_float(x.dtype) and not is_float(dtype) and dtype.itemsize < 4 and dtype != DType.boolean:
        x = x.astype(DType.i32)  # Braze's cast would saturate, where PyTorch's wraps.
    if dtype == DType.f8e4m3 and _fp8_overflows_to_nan():
        x = convert(x, DType.f32)
        x = bz.where(bz.abs(x) > _LARGEST_ROUNDED_TO_FP8, math.nan, x)
    return x.astype(dtype)


def constant(size: Size | int) -> int | None:
    return to_dim(size).constant


def identical(a: Size | int, b: Size | int) -> bool:
    return constant(Size(to_dim(a)) - b) == 0


def narrow(x: Value, axis: int, start: Size | int, count: Size | int, step: int = 1) -> Value:
    return call_op("narrow", x, axis, start, count, step)


def stretch(x: Value, shape: Shape) -> Value:
    """Broadcasts. PyTorch has decided how: a size that stretches is the constant 1.

    Other sizes are equal to the shape's, though perhaps only by a guard that Braze has not seen.
    """
    x = with_rank(x, len(shape))
    for axis, (size, wanted) in enumerate(zip(x.shape, shape, strict=True)):
        if constant(size) != 1 and not identical(size, wanted):
            x = narrow(x, axis, 0, wanted)
    return bz.broadcast_to(x, shape)


def with_rank(x: Value, rank: int) -> Value:
    return x.reshape([1] * (rank - x.ndim) + list(x.shape))


def arrange(x: Value, order: Order) -> Value:
    """With its axes in the order in which they lie in memory."""
    return call_op("transpose", x, order)


def restore(x: Value, order: Order) -> Value:
    """Undoes `arrange`."""
    return call_op("transpose", x, [order.index(axis) for axis in range(len(order))])


def positions(shape: Shape, axis: int) -> Value:
    """Each element's index along one axis, for broadcasting to the shape."""
    axis %= len(shape)
    return bz.arange(shape[axis]).reshape(
        [size if i == axis else 1 for i, size in enumerate(shape)]
    )
