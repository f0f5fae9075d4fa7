"""Keeps constant floats out of the results of a graph.

DistributedDataParallel cuts a graph into parts, and one may hand a number such as sqrt(2 / pi) to
the next. AOTAutograd fails on a part that does.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import fx

from .fakes import expression_of


def _constant_of(result: Any) -> float | None:
    number = result.meta.get("example_value") if isinstance(result, fx.Node) else result
    is_float = isinstance(number, float | torch.SymFloat)
    return float(number) if is_float and expression_of(number).is_number else None


def compile_without_them(
    module: fx.GraphModule, compile_module: Callable[[fx.GraphModule], Callable[..., Any]]
) -> Callable[..., Any]:
    output = module.graph.output_node()
    numbers = map(_constant_of, output.args[0])
    constants = {place: number for place, number in enumerate(numbers) if number is not None}
    if not constants:
        return compile_module(module)

    output.args = (tuple(x for place, x in enumerate(output.args[0]) if place not in constants),)
    module.recompile()
    compiled = compile_module(module)

    def run(*arguments: Any) -> list[Any]:
        results = list(compiled(*arguments))
        for place, number in constants.items():
            results.insert(place, number)
        return results

    return run
