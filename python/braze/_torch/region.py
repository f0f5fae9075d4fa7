"""Lowers a region of a PyTorch graph to a Braze program."""

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch import fx

from .. import _core
from .._core import DType
from .._deferred_errors import report_at_exit
from .._tracing import Size, Value, building, to_dims, to_dtype
from . import internals, modes, reuse
from .fakes import Order, expression_of, fake_of, order_of, stored_order, tensors_in
from .partition import Partition, Region, device_of, is_host_number
from .provenance import provenance_of
from .table import LOWERINGS, Call, Kind, arrange, convert, narrow, restore, stretch


@dataclass(frozen=True)
class Settings:
    # The values of the inputs that are frozen.
    constants: Mapping[fx.Node, torch.Tensor]
    mode: str
    # What a call runs in place of a program, if not that itself.
    wrap: Callable[[_core.Region], Any] = lambda program: program


@dataclass(frozen=True)
class Compiled:
    program: _core.Region
    # What a call passes: these numbers; and these nodes' values, then the seeds if there are any.
    sizes: list[sympy.Expr]
    inputs: list[fx.Node]
    takes_seeds: bool


class _Sizes:
    """PyTorch's size expressions as Braze's. The host evaluates those that Braze cannot express."""

    def __init__(self, graph: _core.Graph) -> None:
        self._graph = graph
        self._known: dict[sympy.Expr, Size] = {}
        # Each is one of the graph's symbols.
        self.symbols: dict[sympy.Expr, Size] = {}

    def of(self, number: int | torch.SymInt) -> Size | int:
        return number if isinstance(number, int) else self._convert(expression_of(number))

    def shape(self, tensor: torch.Tensor) -> list[Size | int]:
        return [self._size(expression_of(size)) for size in tensor.shape]

    def symbol(self, expression: sympy.Expr) -> Size:
        """For an expression that is never negative."""
        if expression not in self.symbols:
            self.symbols[expression] = Size(self._graph.dim(f"s{len(self.symbols)}"))
        return self.symbols[expression]

    def _size(self, expression: sympy.Expr) -> Size | int:
        """A size is not negative, whatever its expression could be."""
        if expression.is_Symbol:
            self._known.setdefault(expression, self.symbol(expression))
        return self._convert(expression)

    def _convert(self, expression: sympy.Expr) -> Size | int:
        if expression.is_Integer:
            return int(expression)
        if expression not in self._known:
            self._known[expression] = self._build(expression)
        return self._known[expression]

    def _build(self, expression: sympy.Expr) -> Any:
        formula = _formula_of(expression)
        if formula is not None and all(each.is_integer for each in expression.args):
            return functools.reduce(formula, map(self._convert, expression.args))
        if expression.is_nonnegative:
            return self.symbol(expression)
        positive, negative = (internals.Max(part, 0) for part in (expression, -expression))
        return self.symbol(positive) - self.symbol(negative)


def _formula_of(expression: sympy.Expr) -> Callable[[Any, Any], Any] | None:
    if expression.is_Pow or isinstance(expression, internals.PowByNatural):
        exponent = expression.args[1]
        return (lambda a, n: math.prod([a] * n)) if exponent.is_Integer and exponent > 0 else None
    formulas: dict[Any, Callable[[Any, Any], Any]] = {
        sympy.Add: operator.add,
        sympy.Mul: operator.mul,
        internals.FloorDiv: operator.floordiv,
        internals.CleanDiv: operator.floordiv,
        internals.Mod: operator.mod,
        internals.PythonMod: operator.mod,
    }
    return formulas.get(type(expression))


class _Lowerer:
    def __init__(self, seed_places: Mapping[fx.Node, sympy.Symbol]) -> None:
        self._seed_places = seed_places
        self._values: dict[fx.Node, Any] = {}

        self.graph = _core.Graph()
        self.sizes = _Sizes(self.graph)
        self._seeds: Value | None = None
        self.input_orders: list[Order] = []
        self._bound: set[sympy.Expr] = set()

    def add_input(self, node: fx.Node) -> None:
        fake = fake_of(node)
        if is_host_number(node):
            dtype = DType.boolean if isinstance(fake, torch.SymBool) else DType.f64
            self._values[node] = self._declare(dtype, [], ())
            return

        shape, order = self.sizes.shape(fake), order_of(fake)
        arranged = self._declare(to_dtype(fake.dtype), [shape[axis] for axis in order], order)
        self._values[node] = restore(arranged, order)
        self._bound.update(map(expression_of, fake.shape))

    def add_constant(self, node: fx.Node, tensor: torch.Tensor) -> None:
        self._values[node] = Value(self.graph.constant(tensor.detach().contiguous()))

    def add_node(self, node: fx.Node) -> None:
        self.graph.set_provenance(provenance_of(node))
        if node.target is operator.getitem:
            whole: Any = node.args[0]
            value = self._values[whole][node.args[1]]
        else:
            positional, named = fx.node.map_arg((node.args, node.kwargs), self._argument)
            seed = self._seed(node) if node in self._seed_places else None
            call = Call(node, self.sizes.shape(next(tensors_in(fake_of(node)))), seed)
            value = LOWERINGS[node.target].lower(call, *positional, **named)
        self._values[node] = self._conform(value, fake_of(node))

    def add_output(self, name: str, node: fx.Node) -> None:
        self.graph.set_provenance(provenance_of(node))
        self.graph.output(name, arrange(self._values[node], stored_order(fake_of(node)))._node)

    def add_size_inputs(self) -> list[sympy.Expr]:
        """A number that is no size of a tensor becomes the size of an input that nothing reads."""
        unbound = [each for each in self.sizes.symbols if each not in self._bound]
        for index, expression in enumerate(unbound):
            self.graph.input(
                f"size{index}", DType.boolean, to_dims([self.sizes.symbol(expression)])
            )
        return unbound

    def _declare(self, dtype: DType, shape: Sequence[Size | int], order: Order) -> Value:
        self.input_orders.append(order)
        return Value(self.graph.input(f"input{len(self.input_orders) - 1}", dtype, to_dims(shape)))

    def _argument(self, node: fx.Node) -> Any:
        fake = fake_of(node)
        # An operand that gives only its shape has no value.
        return (
            self.sizes.of(fake) if isinstance(fake, torch.SymInt | int) else self._values.get(node)
        )

    def _seed(self, node: fx.Node) -> Value:
        if self._seeds is None:
            self._seeds = self._declare(DType.i64, [len(self._seed_places)], (0,))
        return narrow(self._seeds, 0, self.sizes.symbol(self._seed_places[node]), 1).reshape([])

    def _conform(self, value: Any, fake: Any) -> Any:
        """Gives a result PyTorch's type, and PyTorch's expressions for its sizes."""
        if not isinstance(value, Value):
            return value
        shape, value = self.sizes.shape(fake), convert(value, to_dtype(fake.dtype))
        return stretch(value, shape) if value.ndim == len(shape) else value.reshape(shape)


def contents(
    partition: Partition, region: Region, outputs: Sequence[fx.Node]
) -> tuple[list[fx.Node], list[fx.Node]]:
    """What the region must be given for these outputs, and what it must lower, each in order."""
    members, reached = set(region.nodes), set(outputs)
    inputs, lowered, unvisited = [], [], list(outputs)
    while unvisited:
        node = unvisited.pop()
        kind = partition.kinds.get(node)
        is_repeated = kind in (Kind.view, Kind.generated) and device_of(node) == region.device
        if node in members or is_repeated:
            lowered.append(node)
            unvisited += (each for each in partition.reads(node) if each not in reached)
            reached.update(partition.reads(node))
        else:
            inputs.append(node)
    return sorted(inputs), sorted(lowered)


def compile_region(
    partition: Partition,
    region: Region,
    outputs: Sequence[fx.Node],
    seed_places: Mapping[fx.Node, sympy.Symbol],
    settings: Settings,
) -> Compiled:
    inputs, lowered = contents(partition, region, outputs)
    takes_seeds = any(node in seed_places for node in lowered)
    frozen = {node: settings.constants[node] for node in inputs if node in settings.constants}
    describing = inputs, lowered, outputs, seed_places, settings.mode
    signature = None if frozen else reuse.describe(*describing)
    if signature and (found := reuse.find(signature)) is not None:
        return Compiled(*found, inputs, takes_seeds)

    inputs = [node for node in inputs if node not in frozen]
    lowerer = _Lowerer(seed_places)
    with building(lowerer.graph):
        for node in inputs:
            lowerer.add_input(node)
        for node, tensor in frozen.items():
            lowerer.add_constant(node, tensor)
        for node in lowered:
            lowerer.add_node(node)
        for index, node in enumerate(outputs):
            lowerer.add_output(f"output{index}", node)
        sizes = lowerer.add_size_inputs()

    program = _core.Region(
        modes.compile_in(settings.mode, lowerer.graph, _core.Device(str(region.device))),
        lowerer.input_orders,
        [stored_order(fake_of(node)) for node in outputs],
    )
    report_at_exit(str(region.device))
    if signature:
        reuse.remember(signature, program, sizes)
    return Compiled(program, sizes, inputs, takes_seeds)
