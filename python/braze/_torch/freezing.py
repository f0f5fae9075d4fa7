"""Makes a module's parameters and buffers the constants of an inference graph, on request."""

import operator
import weakref
from collections.abc import Callable, Collection, Mapping
from typing import Any

import torch
from torch import fx

from . import internals, overlap
from .fakes import fake_of

# Takes a list of the graph's arguments, and empties it.
Compiled = Callable[[list[Any]], Any]


def _can_freeze(node: fx.Node) -> bool:
    fake = fake_of(node)
    return isinstance(fake, torch.Tensor) and all(isinstance(size, int) for size in fake.shape)


def frozen(
    graph: fx.Graph,
    weights: Collection[int],
    write: Callable[[Mapping[fx.Node, torch.Tensor]], Compiled],
) -> Compiled:
    """`weights` has their places among Dynamo's inputs, and `write` takes their values.

    One trace serves all the modules of a class, so each set of tensors gets its own function.
    """
    written, _ = overlap.written_and_other_inputs(graph)
    chosen = {
        place: node
        for place, node in enumerate(graph.find_nodes(op="placeholder"))
        if internals.place_among_inputs(node) in weights and _can_freeze(node)
        if node not in written
    }
    if not chosen:
        return write({})

    pick = operator.itemgetter(*chosen, min(chosen))
    functions: dict[tuple[int, ...], Compiled] = {}

    def run(arguments: list[Any]) -> Any:
        key = tuple(map(id, tensors := pick(arguments)))
        if key not in functions:
            functions[key] = write(dict(zip(chosen.values(), tensors, strict=False)))
            for tensor in tensors:
                weakref.finalize(tensor, functions.pop, key, None)
        return functions[key](arguments)

    return internals.boxed(run)
