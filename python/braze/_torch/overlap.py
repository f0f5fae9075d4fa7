"""Inputs that share memory with one that a graph updates.

A trace holds for one way in which its inputs overlap, but PyTorch reuses it for every other. So all
inputs are traced as if they lay apart, and each call checks that they do.
"""

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import fx

from .._core import ErrorKind, overlapping_spans
from .._error import Error
from . import internals
from .fakes import fake_of

# NumPy's exact test may take exponential time. Past this many candidates, an overlap is assumed.
_MOST_WORK: Any = 10_000


class OverlapError(Error):
    """Raised before the graph has done anything."""


def _has_addresses(x: Any) -> bool:
    is_strided = isinstance(x, torch.Tensor) and x.layout == torch.strided and not x.is_nested
    return is_strided and not x.is_meta


def _with_own_storage(x: torch.Tensor) -> torch.Tensor:
    """Over the same memory, and like x in all else."""
    with torch.inference_mode(x.is_inference()), torch.enable_grad():
        leaf = x.new_empty(0, requires_grad=x.requires_grad)
        substitute = leaf if x.is_leaf else leaf.clone()
        layout = (x.storage_offset(), x.shape, x.stride())
        substitute.data = x.new_empty(0).set_(x.untyped_storage()[:], *layout)
    internals.share_symbols(x, substitute)
    return substitute


def set_apart(example_inputs: Sequence[Any]) -> list[Any]:
    """AOTAutograd tells by their storage which tensors may overlap."""
    inputs, storages = list(example_inputs), set()
    for place, x in enumerate(inputs):
        is_plain = type(x) in (torch.Tensor, torch.nn.Parameter) and _has_addresses(x)
        if is_plain and not (x.is_conj() or x.is_neg()):
            if x.untyped_storage() in storages:
                inputs[place] = _with_own_storage(x)
            storages.add(x.untyped_storage())
    return inputs


def written_and_other_inputs(graph: fx.Graph) -> tuple[list[fx.Node], list[fx.Node]]:
    copies = graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default)
    written = {*(copy.args[0] for copy in copies), *internals.updated_afterwards(graph)}
    inputs = [node for node in graph.find_nodes(op="placeholder") if _has_addresses(fake_of(node))]
    return [node for node in inputs if node in written], [n for n in inputs if n not in written]


def _addresses(x: torch.Tensor) -> Any:
    """An array at the same addresses. They may be a GPU's, so it must never be read."""
    interface = {
        "version": 3,
        "data": (x.data_ptr(), True),
        "typestr": f"|V{x.itemsize}",
        "shape": tuple(x.shape),
        "strides": tuple(stride * x.itemsize for stride in x.stride()),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def check(tensors: tuple[torch.Tensor, ...], written: int) -> None:
    """So many come first that the graph writes. Views that interleave do not overlap."""
    for first, second in overlapping_spans(tensors, written):
        _check_elements(tensors[first], tensors[second])


def _check_elements(a: torch.Tensor, b: torch.Tensor) -> None:
    if a.numel() and np.may_share_memory(_addresses(a), _addresses(b), max_work=_MOST_WORK):
        shapes = f"{list(a.shape)} and {list(b.shape)}"
        cause = f"inputs of the shapes {shapes} overlap, and one is updated in place"
        raise OverlapError(f"Braze cannot compile a call in which {cause}", ErrorKind.unsupported)


def with_fallback(compiled: Callable[..., Any], eager: Callable[..., Any]) -> Callable[..., Any]:
    def run(*arguments: Any) -> Any:
        try:
            return compiled(*arguments)
        except OverlapError:
            return eager(*arguments)

    return run
