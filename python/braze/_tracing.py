"""What a @braze.jit function sees in place of arrays and their sizes."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from types import EllipsisType
from typing import Any, NoReturn, TypeAlias

from . import _core
from ._core import DType, ErrorKind
from ._error import Error

_tracer: ContextVar[Tracer] = ContextVar("tracer")

# A slice's bounds are clamped, so this one is before the first element of any axis.
_BEFORE_ALL = -(2**63)

_DTYPES_BY_NAME = {
    f"{word}{dtype.name[1:]}": dtype
    for dtype in DType
    for word in ("int", "uint", "float")
    if dtype.name[0] == word[0] and dtype.name[1:].isdigit()
} | {
    "bool": DType.boolean,
    "bfloat16": DType.bf16,
    "float8_e4m3fn": DType.f8e4m3,
    "float8_e5m2": DType.f8e5m2,
}


_HALVES = (DType.f16, DType.bf16)
_PLAIN_ARGUMENTS = {type(None), bool, int, float, DType, _core.Node, _core.Dim}
_COMPARISONS = {
    "<": "less",
    "<=": "less_equal",
    ">": "greater",
    ">=": "greater_equal",
    "==": "equal",
    "!=": "not_equal",
}
# Graph text's names, where Python has another.
_FUNCTIONS = _COMPARISONS | {
    "+": "add",
    "-": "sub",
    "*": "mul",
    "/": "div",
    "//": "floor_div",
    "%": "remainder",
    "**": "pow",
    "&": "bit_and",
    "|": "bit_or",
    "^": "bit_xor",
    "<<": "shift_left",
    ">>": "shift_right",
    "fmod": "trunc_mod",
}


class Tracer:
    """Puts what is not traced into the graph, as constants."""

    def __init__(self, graph: _core.Graph) -> None:
        self.graph = graph

    def array(self, array: Any) -> _core.Node:
        return self.graph.constant(array)

    def number(self, number: Any, dtype: DType, use: str) -> _core.Node | _core.Dim | float:
        """An operand of that type, for the operation `use`."""
        return to_operand(number)

    def size(self, size: int) -> _core.Dim:
        return _core.Dim(size)


@contextmanager
def building(graph: _core.Graph, tracer: Tracer | None = None) -> Iterator[None]:
    token = _tracer.set(tracer or Tracer(graph))
    try:
        yield
    finally:
        _tracer.reset(token)


def is_tracing() -> bool:
    return _tracer.get(None) is not None


def current_tracer() -> Tracer:
    tracer = _tracer.get(None)
    if tracer is None:
        raise Error("Braze's array functions work only inside a @braze.jit function")
    return tracer


def current_graph() -> _core.Graph:
    return current_tracer().graph


def is_float(dtype: DType) -> bool:
    return dtype in (DType.f32, DType.f64, *_HALVES)


def widened_half(dtype: DType) -> DType:
    return DType.f32 if dtype in _HALVES else dtype


def to_dtype(dtype: object) -> DType:
    """Takes NumPy's and PyTorch's types too, by their names."""
    if isinstance(dtype, DType):
        return dtype
    name = getattr(dtype, "__name__", str(dtype)).rpartition(".")[2]
    if name not in _DTYPES_BY_NAME:
        raise Error(f"{dtype!r} is not an element type that Braze has", ErrorKind.unsupported)
    return _DTYPES_BY_NAME[name]


def to_dim(size: Size | int) -> _core.Dim:
    if isinstance(size, Size):
        return size._dim
    tracer, constant = _tracer.get(None), operator.index(size)
    return tracer.size(constant) if tracer else _core.Dim(constant)


def to_dims(shape: Shape) -> list[_core.Dim]:
    return [to_dim(size) for size in (shape if isinstance(shape, Sequence) else [shape])]


def to_node(x: Any) -> _core.Node:
    return x._node if isinstance(x, Value) else current_tracer().array(x)


def _is_numpy_scalar(x: object) -> bool:
    return _core.is_array(x) and not hasattr(x, "__dlpack__")


def _is_number(x: object) -> bool:
    return isinstance(x, int | float | Size) or _is_numpy_scalar(x)


def to_operand(x: Any, dtype: DType | None = None, use: str = "") -> _core.Node | _core.Dim | float:
    """A number can be other than a constant only if the type that it takes is given."""
    if isinstance(x, Size):
        return x._dim
    if not _is_number(x):
        return to_node(x)
    x = x.item() if _is_numpy_scalar(x) else x
    if dtype is not None:
        return current_tracer().number(x, dtype, use)
    return float(x) if isinstance(x, float) else int(x)


def to_operands(use: str, a: Any, b: Any) -> list[_core.Node | _core.Dim | float]:
    """A number takes the type of the array beside it."""
    a, b = (x if _is_number(x) else Value(to_node(x)) for x in (a, b))
    dtype = next((x.dtype for x in (a, b) if isinstance(x, Value)), None)
    return [to_operand(x, dtype, use) for x in (a, b)]


def _to_argument(x: Any) -> object:
    if isinstance(x, Value):
        return x._node
    if type(x) in _PLAIN_ARGUMENTS or isinstance(x, str):
        return x
    return list(map(_to_argument, x)) if isinstance(x, Sequence) else to_operand(x)


def call_op(name: str, /, *arguments: object, **named: object) -> Value:
    """Calls any function of graph text, which docs/graphs.md lists, by its name."""
    by_name = named and {parameter: _to_argument(each) for parameter, each in named.items()}
    return Value(_core.call_op(name, *map(_to_argument, arguments), **by_name))


def binary(name: str, a: Any, b: Any) -> Value:
    function = _FUNCTIONS.get(name, name)
    if _is_number(a) == _is_number(b):
        return Value(_core.call_op(function, to_operand(a), to_operand(b)))

    array, number = (to_node(b), a) if _is_number(a) else (to_node(a), b)
    dtype = array.dtype
    if dtype in _HALVES and name in (*_COMPARISONS, "%", "fmod"):
        # As in NumPy, the number is rounded first, or no element would equal 0.1.
        operand: Any = current_graph().full(dtype, [], to_operand(number, dtype, name))
    elif is_float(dtype):
        operand = to_operand(number, widened_half(dtype), name)
    else:
        _check_not_promoted(name, array, number)
        operand = to_operand(number, dtype, name)

    if isinstance(operand, _core.Node) and operand.dtype != dtype:
        array = _core.call_op("cast", array, operand.dtype)
    elif isinstance(number, Size) and dtype.itemsize < 4 and not is_float(dtype):
        array = _core.call_op("cast", array, DType.i64)  # The size itself would wrap.

    result = call_op(function, *((operand, array) if _is_number(a) else (array, operand)))
    is_widened = array.dtype != dtype and name not in _COMPARISONS and dtype != DType.boolean
    return result.astype(dtype) if is_widened else result


def _check_not_promoted(name: str, integers: _core.Node, number: Any) -> None:
    """Where NumPy would give a wider type, Braze's result could wrap and NumPy's not."""
    is_wider = _is_numpy_scalar(number) and number.itemsize > integers.dtype.itemsize
    if name in ("+", "-", "*", "**", "<<") and (isinstance(number, float) or is_wider):
        raise Error(
            f"{Value(integers)!r} {name} {number!r} would need a wider type, and types are never "
            "promoted: convert the array with astype, or make the number a Python int"
        )


def to_accumulator(name: str, x: Any) -> _core.Node:
    """x in the type in which NumPy does the reduction or the scan of that name."""
    node = to_node(x)
    if is_float(node.dtype) or name in ("max", "min"):
        return node
    if name in ("mean", "var"):
        return _core.call_op("cast", node, DType.f64)
    return _core.call_op("cast", node, DType.u64 if node.dtype.name.startswith("u") else DType.i64)


def reduce(name: str, x: Value, axis: Axes, keepdims: bool) -> Value:
    return call_op(name, to_accumulator(name, x), axis, keepdims)


def to_axes(axis: int | Sequence[int]) -> Sequence[int]:
    return axis if isinstance(axis, Sequence) else [axis]


def _unknown(subject: object, advice: str) -> NoReturn:
    raise Error(f"{subject!r} is not known while the function is traced: {advice}")


def _size_operator(
    function: Callable[[_core.Dim, _core.Dim], _core.Dim], *, swapped: bool = False
) -> Callable[[Size, Size | int], Size]:
    def method(self: Size, other: Any) -> Any:
        if isinstance(other, Value):
            return NotImplemented
        if not hasattr(other, "__index__"):
            self._refuse_fraction()
        a, b = (other, self) if swapped else (self, other)
        return Size(function(to_dim(a), to_dim(b)))

    return method


class Size:
    """The size of an axis, which may differ from call to call.

    It has integer arithmetic, and stands for a number in shapes, in slices and beside a Value.
    """

    def __init__(self, dim: _core.Dim) -> None:
        self._dim = dim

    __add__ = __radd__ = _size_operator(operator.add)
    __mul__ = __rmul__ = _size_operator(operator.mul)
    __sub__, __rsub__ = _size_operator(operator.sub), _size_operator(operator.sub, swapped=True)
    __floordiv__ = _size_operator(operator.floordiv)
    __rfloordiv__ = _size_operator(operator.floordiv, swapped=True)
    __mod__, __rmod__ = _size_operator(operator.mod), _size_operator(operator.mod, swapped=True)

    def __neg__(self) -> Size:
        return 0 - self

    def astype(self, dtype: object) -> Value:
        """The size as a tensor of rank 0."""
        return Value(current_graph().full(to_dtype(dtype), [], self._dim))

    def _refuse_fraction(self, other: object = None) -> Any:
        if isinstance(other, Value):
            return NotImplemented
        _unknown(self, "for arithmetic with fractions, make it a tensor with astype")

    __truediv__ = __rtruediv__ = __pow__ = _refuse_fraction

    def __index__(self) -> int:
        if self._dim.constant is None:
            _unknown(self, "one trace serves every size, so Python cannot compute with one")
        return self._dim.constant

    def __bool__(self) -> bool:
        return int(self) != 0

    def __eq__(self, other: Any) -> Any:
        if isinstance(other, Value):
            return NotImplemented
        if isinstance(other, float):
            return int(self) == other
        return int(self - other) == 0 if hasattr(other, "__index__") else False

    def __lt__(self, other: Size | int) -> Any:
        return NotImplemented if isinstance(other, Value) else int(self - other) < 0

    def __gt__(self, other: Size | int) -> Any:
        return NotImplemented if isinstance(other, Value) else int(self - other) > 0

    def __le__(self, other: Size | int) -> Any:
        return NotImplemented if isinstance(other, Value) else int(self - other) <= 0

    def __ge__(self, other: Size | int) -> Any:
        return NotImplemented if isinstance(other, Value) else int(self - other) >= 0

    def __repr__(self) -> str:
        return f"<size {self._dim}>"


def _operator(name: str, *, swapped: bool = False) -> Callable[[Value, Any], Value]:
    return lambda self, other: binary(name, other, self) if swapped else binary(name, self, other)


def _operators(name: str) -> tuple[Callable[[Value, Any], Value], Callable[[Value, Any], Value]]:
    return _operator(name), _operator(name, swapped=True)


class Value:
    """An array inside a @braze.jit function: its type and rank are known, and no more."""

    # Makes NumPy leave `array + value` to us.
    __array_ufunc__ = None

    def __init__(self, node: _core.Node) -> None:
        self._node = node

    @property
    def dtype(self) -> DType:
        return self._node.dtype

    @property
    def shape(self) -> tuple[Size, ...]:
        return tuple(Size(dim) for dim in self._node.shape)

    @property
    def ndim(self) -> int:
        return len(self._node.shape)

    @property
    def T(self) -> Value:
        return self.transpose()

    __add__, __radd__ = _operators("+")
    __sub__, __rsub__ = _operators("-")
    __mul__, __rmul__ = _operators("*")
    __truediv__, __rtruediv__ = _operators("/")
    __floordiv__, __rfloordiv__ = _operators("//")
    __mod__, __rmod__ = _operators("%")
    __pow__, __rpow__ = _operators("**")
    __and__, __rand__ = _operators("&")
    __or__, __ror__ = _operators("|")
    __xor__, __rxor__ = _operators("^")
    __lshift__, __rlshift__ = _operators("<<")
    __rshift__, __rrshift__ = _operators(">>")
    __lt__, __le__, __gt__, __ge__ = (_operator(name) for name in ("<", "<=", ">", ">="))

    def __eq__(self, other: Any) -> Value:  # type: ignore[override]
        return binary("==", self, other)

    def __ne__(self, other: Any) -> Value:  # type: ignore[override]
        return binary("!=", self, other)

    def __neg__(self) -> Value:
        return call_op("neg", self)

    def __invert__(self) -> Value:
        return call_op("bit_not", self)

    def __abs__(self) -> Value:
        return call_op("abs", self)

    def __matmul__(self, other: Any) -> Value:
        return call_op("matmul", self, to_node(other))

    def __rmatmul__(self, other: Any) -> Value:
        return call_op("matmul", to_node(other), self)

    def astype(self, dtype: object) -> Value:
        return call_op("cast", self, to_dtype(dtype))

    def reshape(self, *shape: Any) -> Value:
        return call_op("reshape", self, to_dims(shape[0] if len(shape) == 1 else shape))

    def transpose(self, *axes: Any) -> Value:
        order = to_axes(axes[0] if len(axes) == 1 else axes) or range(self.ndim)[::-1]
        return call_op("transpose", self, order)

    def sum(self, axis: Axes = None, *, keepdims: bool = False) -> Value:
        return reduce("sum", self, axis, keepdims)

    def mean(self, axis: Axes = None, *, keepdims: bool = False) -> Value:
        return reduce("mean", self, axis, keepdims)

    def max(self, axis: Axes = None, *, keepdims: bool = False) -> Value:
        return reduce("max", self, axis, keepdims)

    def min(self, axis: Axes = None, *, keepdims: bool = False) -> Value:
        return reduce("min", self, axis, keepdims)

    def __getitem__(self, key: Index | tuple[Index, ...]) -> Value:
        items = list(key) if isinstance(key, tuple) else [key]
        indexed = [item for item in items if item is not None and item is not ...]
        if len(indexed) > self.ndim or [item is ... for item in items].count(True) > 1:
            raise Error(f"too many indices for {self!r}")
        # NumPy would pair such indices up, and may move their axes to the front.
        picks = [item for item in indexed if not isinstance(item, slice)]
        if len(picks) > 1 and any(isinstance(item, Value) for item in picks):
            raise Error("an array index can be combined only with slices", ErrorKind.unsupported)

        node, axis = self._node, 0
        for item in items:
            if item is ...:
                axis += self.ndim - len(indexed)
            else:
                rank = len(node.shape)
                node = _index_axis(node, axis, item)
                axis += len(node.shape) - rank + (item is not None)
        return Value(node)

    def __setitem__(self, key: object, value: object) -> NoReturn:
        raise Error("a traced array cannot be changed: use braze.where", ErrorKind.unsupported)

    def __iter__(self) -> Iterator[Value]:
        if self.ndim == 0:
            raise Error(f"cannot iterate over {self!r}")
        return iter([self[index] for index in range(self.shape[0])])

    def __bool__(self) -> bool:
        _unknown(self, "choose between values with braze.where")

    def __array__(self, *arguments: object, **named: object) -> NoReturn:
        _unknown(self, "use Braze's functions on it, not NumPy's")

    def __repr__(self) -> str:
        return f"<traced {self.dtype}[{', '.join(map(str, self._node.shape))}]>"


def _index_axis(node: _core.Node, axis: int, item: Any) -> _core.Node:
    if item is None:
        return _core.call_op("expand_dims", node, axis)
    if isinstance(item, Value):
        return _core.call_op("take", node, item._node, axis)

    size = Size(node.shape[axis])
    if isinstance(item, slice):
        step = 1 if item.step is None else operator.index(item.step)
        first, last = (0, size) if step > 0 else (-1, _BEFORE_ALL)
        start = first if item.start is None else item.start
        stop = last if item.stop is None else item.stop
        return _core.call_op("slice", node, axis, to_dim(start), to_dim(stop), step)

    if isinstance(item, bool) or _core.is_array(item) or not hasattr(item, "__index__"):
        raise Error(f"cannot index a traced array with {item!r}", ErrorKind.unsupported)
    position = size + item if isinstance(item, int) and item < 0 else item
    return _core.call_op("take", node, current_graph().full(DType.i64, [], to_dim(position)), axis)


Axes: TypeAlias = int | Sequence[int] | None
Shape: TypeAlias = Size | int | Sequence[Size | int]
Operand: TypeAlias = Value | Size | float
Index: TypeAlias = Value | Size | int | slice | EllipsisType | None
