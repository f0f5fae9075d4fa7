"""What PyTorch's fake tensors and sizes tell. Nothing here adds a guard to the trace."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import sympy
import torch
from torch import fx

from .internals import (
    detect_fake_mode,
    statically_known_true,
    symbolic_expression,
    traced_values,
    tree_leaves,
)

Integer: TypeAlias = int | torch.SymInt
# A tensor's axes, from the one that moves farthest in memory to the one that moves least.
Order = tuple[int, ...]

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
# What a size that depends on data is taken to be, to compare strides. Any above 1 would do.
_UNKNOWN_SIZE = sympy.Integer(64)
# Which argument of each is the operation to replay.
_REPLAYS = {"run_with_rng_state": 1, "graphsafe_run_with_rng_state": 0}


def fake_of(argument: Any) -> Any:
    """With the fake value of each node in its place."""
    return fx.node.map_arg(argument, lambda node: node.meta.get("val"))


def fill_in_fakes(graph: fx.Graph) -> None:
    """Where it replays a random operation for a checkpoint, PyTorch leaves its fake value out."""
    for node in graph.nodes:
        if "val" not in node.meta and getattr(node.target, "__name__", "") in _REPLAYS:
            operation, *arguments = node.args[_REPLAYS[node.target.__name__] :]
            named = {name: given for name, given in node.kwargs.items() if name != "rng_state"}
            with detect_fake_mode([each.meta.get("val") for each in graph.nodes]):
                node.meta["val"] = operation(*fake_of(arguments), **fake_of(named))


def first_result(node: fx.Node) -> fx.Node | None:
    """The node itself, or the one that picks the first of its several, if any does."""
    if isinstance(fake_of(node), torch.Tensor):
        return node
    return next((user for user in node.users if user.args[1:] == (0,)), None)


def reachable(
    starts: Iterable[fx.Node], neighbours: Callable[[fx.Node], Iterable[fx.Node]]
) -> set[fx.Node]:
    found = set(starts)
    unvisited = list(found)
    while unvisited:
        new = set(neighbours(unvisited.pop())) - found
        found |= new
        unvisited += new
    return found


def bytes_of(node: fx.Node) -> int:
    """In the call that was traced."""
    return sum(example_of(x.numel()) * x.itemsize for x in tensors_in(fake_of(node)))


def tensors_in(fakes: Any) -> Iterator[torch.Tensor]:
    return (leaf for leaf in tree_leaves(fakes) if isinstance(leaf, torch.Tensor))


def expression_of(number: Any) -> sympy.Basic:
    return symbolic_expression(number) if isinstance(number, SYMBOLIC) else sympy.sympify(number)


def same(a: Integer, b: Integer) -> bool:
    return expression_of(a) == expression_of(b) or bool(statically_known_true(a == b))


def example_of(number: Integer) -> int:
    """Its value in the call that was traced."""
    if isinstance(number, int):
        return number
    expression, known = expression_of(number), traced_values(number)
    values = {symbol: known.get(symbol, _UNKNOWN_SIZE) for symbol in expression.free_symbols}
    return int(expression.xreplace(values))


def _example(sizes: Sequence[Integer]) -> list[int]:
    return [example_of(size) for size in sizes]


def order_of(tensor: torch.Tensor) -> Order:
    """Axes that do not move in memory keep their places."""
    sizes, strides = _example(tensor.shape), _example(tensor.stride())
    moving = [i for i, n in enumerate(tensor.shape) if strides[i] != 0 and expression_of(n) != 1]
    by_stride = iter(sorted(moving, key=lambda axis: (-strides[axis], -sizes[axis])))
    return tuple(next(by_stride) if axis in moving else axis for axis in range(tensor.dim()))


def is_dense(tensor: torch.Tensor) -> bool:
    """In some order of its axes, with neither gaps nor overlaps."""
    sizes, strides = _example(tensor.shape), _example(tensor.stride())
    expected = 1
    for axis in reversed(order_of(tensor)):
        if sizes[axis] != 1 and strides[axis] != expected:
            return 0 in sizes
        expected *= sizes[axis]
    return True


def stored_order(tensor: torch.Tensor) -> Order:
    """Of a result. One with gaps or overlaps is made contiguous, which every view of it accepts."""
    return order_of(tensor) if is_dense(tensor) else tuple(range(tensor.dim()))


def from_tangents(joint: fx.Graph) -> set[fx.Node]:
    """What depends on a result's gradient, and so can only be in the backward graph."""
    tangents = [node for node in joint.find_nodes(op="placeholder") if "tangents" in node.name]
    return reachable(tangents, lambda node: node.users)
