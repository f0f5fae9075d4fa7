"""torch.cond and torch.while_loop. Each of their graphs is compiled, and the host chooses."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from torch import fx

from .internals import find_operation

# Takes a list of its arguments, and empties it.
Compiled = Callable[[list[Any]], Any]


def _cond(holds: Any, then: Compiled, otherwise: Compiled, operands: Sequence[Any]) -> Any:
    return (then if holds else otherwise)(list(operands))


def _while_loop(
    goes_on: Compiled, step: Compiled, carried: Sequence[Any], others: Sequence[Any]
) -> Any:
    """Its results are new tensors, even if it takes no step."""
    first = carried
    while goes_on([*carried, *others]):
        carried = step([*carried, *others])
    return [x.clone() if carried is first and hasattr(x, "clone") else x for x in carried]


_ON_THE_HOST = {"cond": _cond, "while_loop": _while_loop}


def is_control_flow(node: fx.Node) -> bool:
    return node.target in _ON_THE_HOST.values()


def compile_subgraphs(
    module: fx.GraphModule, compile_graph: Callable[[fx.GraphModule], Compiled]
) -> None:
    for name, function in _ON_THE_HOST.items():
        operation = find_operation("higher_order", name)
        for node in module.graph.find_nodes(op="call_function", target=operation):
            if node.kwargs:
                continue
            node.target = function
            for graph in (each for each in node.all_input_nodes if each.op == "get_attr"):
                found = operator.attrgetter(str(graph.target))(module)
                if isinstance(found, fx.GraphModule):
                    graph.target = f"compiled_{graph.name}"
                    setattr(module, graph.target, compile_graph(found))
