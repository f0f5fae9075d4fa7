"""Programs that memory bounds: those of memory_programs.py and of workloads.py."""

from collections.abc import Iterator
from typing import Any

import torch

from cpu_kernels import SHAPES as CPU_SHAPES
from memory_programs import PROGRAMS
from wide.case import Case, Function, program
from wide.files import Inputs
from workloads import UNTUNED, WORKLOADS, Shape

# On the CPU, the first size is so many times smaller, and floats are f32.
CPU_DIVISOR = 8
# Rounding may move one of their integers in some thousands by 1.
TOLERANCES = dict.fromkeys(["int8_rows", "int8_blocks", "to_pixels"], 1e-3)


def cases(device: str) -> Iterator[Case]:
    def case(
        group: str, name: str, function: Function, inputs: Inputs, dtype: Any, **fields: Any
    ) -> Case:
        dtype = dtype if device == "cuda" else torch.float32
        return program(group, name, function, inputs, dtype, memory_bound=True, **fields)

    def fitted(shape: Shape) -> Shape:
        return shape if device == "cuda" else (max(shape[0] // CPU_DIVISOR, 1), *shape[1:])

    for each in PROGRAMS:
        group = "held-out" if each.is_held_out else "memory"
        tolerance = TOLERANCES.get(each.name, Case.tolerance)
        one = case(group, each.name, each.function, each.inputs, each.dtype, tolerance=tolerance)
        yield from one.at(fitted(each.shape))

    for each in WORKLOADS + UNTUNED:
        shapes = CPU_SHAPES.get(each.name) if device == "cpu" else None
        routes = {"routes": ["jit", "torch"], "arrays": each.arrays}
        both = case("memory", each.name, each.pytorch, each.inputs, None, **routes)
        yield from both.at(*shapes or map(fitted, each.shapes))
