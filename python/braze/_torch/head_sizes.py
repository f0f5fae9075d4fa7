"""Attention's kernels need heads of a constant size, which `dynamic=True` leaves open."""

from typing import Any

import torch
from torch import fx

from . import internals
from .fakes import example_of, expression_of, fake_of
from .operations.attention import FORWARD, LARGEST_HEAD
from .plain_attention import matmuls_around
from .table import CASTS, overloads

_SCALINGS = overloads("mul.Tensor div.Tensor")
_OF_NUMBERS = [*CASTS, *overloads("scalar_tensor")]


def _specialize(*sizes: Any) -> bool:
    """Whether any of them was open."""
    small = [x for x in sizes if isinstance(x, torch.SymInt) and example_of(x) <= LARGEST_HEAD]
    for size in small:
        internals.specialize(size)
    return bool(small)


def _constant_value(node: Any) -> Any:
    """Of a size, or of a single number that is computed from sizes. None if it has none."""
    if not isinstance(node, fx.Node):
        return node
    fake = fake_of(node)
    if isinstance(fake, torch.SymInt):
        return int(expression_of(fake)) if expression_of(fake).is_Integer else None

    is_arithmetic = torch.Tag.pointwise in getattr(node.target, "tags", ())
    if not (is_arithmetic or node.target in _OF_NUMBERS) or fake.dim() != 0:
        return None
    operands = {each: _constant_value(each) for each in node.all_input_nodes}
    if any(each is None for each in operands.values()):
        return None
    positional, named = fx.node.map_arg((node.args, node.kwargs), operands.__getitem__)
    operation: Any = node.target
    with internals.outside_of_tracing():
        return operation(*positional, **named)


def _fold_scales(graph: fx.Graph) -> None:
    """PyTorch has made a tensor of each float that came from an open size, like `size ** -0.5`."""
    for node in (each for each in graph.nodes if each.target in _SCALINGS):
        x, scale = fake_of(node.args)
        is_number = isinstance(scale, torch.Tensor) and scale.dim() == 0 and scale.is_cpu
        scales_floats = isinstance(x, torch.Tensor) and x.dim() > 0 and x.is_floating_point()
        if is_number and scales_floats and (value := _constant_value(node.args[1])) is not None:
            with internals.outside_of_tracing():
                node.update_arg(1, value.item())
    graph.eliminate_dead_code()


def specialize_heads(graph: fx.Graph) -> None:
    """Guards the trace on them. A graph with no attention is left as it is."""
    was_open = False
    for node in graph.nodes:
        if node.target in FORWARD:
            query, key, value = fake_of(node.args[:3])
            was_open |= _specialize(*(x.shape[i] for x in (query, key, value) for i in (1, 3)))
            # PyTorch's kernels need these equal, but do not all tell the trace.
            for first, second, axis in (query, key, 0), (key, value, 0), (key, value, 2):
                internals.unify(first.shape[axis], second.shape[axis])
        elif matmuls := matmuls_around(node):
            queries, results = fake_of([matmuls[0].args[-2], matmuls[1]])
            was_open |= _specialize(queries.shape[-1], results.shape[-1])
    if was_open:
        _fold_scales(graph)
