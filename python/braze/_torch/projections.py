"""Trains the linear layers that make an attention's queries, keys and values as one.

Their weights' gradients then fill a GPU together, and their input's is one matmul. Under autocast
each step copies the weights anyway, so joining them costs nothing.
"""

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, fx

from .fakes import reachable, tensors_in
from .internals import example_value, gives_plain_tensor, require_recomputing
from .memory import root_of
from .operations.attention import attention_gradients
from .operations.matmuls import ROW_MULTIPLE

aten = torch.ops.aten

# The gradient of so many weights has a tile for each unit of a large GPU by itself.
_FILLING_WEIGHTS = 1 << 21


def joined_linear(
    x: Tensor, weights: Sequence[Tensor], biases: Sequence[Tensor], dtype: torch.dtype
) -> list[Tensor]:
    weight = torch.cat([each.to(dtype) for each in weights])
    bias = torch.cat([each.to(dtype) for each in biases]) if biases else None
    parts = F.linear(x, weight, bias).split([each.shape[0] for each in weights], -1)
    return [part.clone(memory_format=torch.contiguous_format) for part in parts]


def _operands_of(linear: fx.Node) -> list[fx.Node]:
    return [each for each in linear.args if isinstance(each, fx.Node)]


def _feeds_attention(linear: fx.Node) -> bool:
    """That writes the gradients side by side, and gives one to each layer or to none."""
    later = reachable(linear.users, lambda node: () if node.target is F.linear else node.users)
    return any(node.target is F.scaled_dot_product_attention for node in later)


def _kind_of(node: fx.Node) -> Any:
    """What those that are joined have in common. None for a node that never is."""
    if node.target is not F.linear or node.kwargs or not gives_plain_tensor(node):
        return None
    x, *parameters = _operands_of(node)
    if any(each.op != "placeholder" for each in parameters) or not _feeds_attention(node):
        return None

    y, weight, *bias = map(example_value, (node, *parameters))
    is_cast = y.is_contiguous() and y.itemsize < weight.itemsize
    is_fixed = weight.dim() == 2 and all(isinstance(size, int) for size in weight.shape)
    if not (is_cast and is_fixed and y.requires_grad and weight.shape[0] % ROW_MULTIPLE == 0):
        return None
    if weight.numel() >= _FILLING_WEIGHTS or any(b.shape != weight.shape[:1] for b in bias):
        return None
    return x, y.dtype, [each.requires_grad for each in (weight, *bias)]


def _family_of(first: fx.Node) -> list[fx.Node]:
    """Between them there is only work on their results, which cannot change their operands."""
    family, derived = [first], {first}
    node = first.next
    while node.op.startswith("call"):
        tensors = [x for x in node.all_input_nodes if list(tensors_in(example_value(x)))]
        if _kind_of(node) == _kind_of(first):
            family.append(node)
        elif not (tensors and derived.issuperset(tensors)) and not _is_size(node):
            break
        derived.add(node)
        node = node.next
    return family


def _is_size(node: fx.Node) -> bool:
    return isinstance(example_value(node), torch.SymInt | torch.Size)


def join_linears(graph: fx.Graph) -> None:
    """In Dynamo's graph."""
    seen: set[fx.Node] = set()
    for first in graph.find_nodes(op="call_function", target=F.linear):
        if first in seen or _kind_of(first) is None:
            continue
        seen.update(family := _family_of(first))
        if len(family) == 1:
            continue

        weights = [_operands_of(node)[1] for node in family]
        biases = [bias for node in family for bias in _operands_of(node)[2:]]
        arguments = (first.args[0], weights, biases, example_value(first).dtype)
        with graph.inserting_before(first):
            joined = graph.call_function(joined_linear, arguments)
        joined.meta = {**first.meta, "example_value": list(map(example_value, family))}
        for place, node in enumerate(family):
            node.target, node.args = operator.getitem, (joined, place)


def _slice_instead(split: fx.Node) -> None:
    """The partitioner takes a slice again in the backward graph, but would save a split's part."""
    x, sizes, *axis = split.args
    if not (isinstance(sizes, Sequence) and all(isinstance(size, int) for size in sizes)):
        return
    starts: Any = [0, *itertools.accumulate(sizes)]
    for part in list(split.users):
        place: Any = part.args[1]
        part.target = aten.slice.Tensor
        part.args = (x, axis[0] if axis else 0, starts[place], starts[place + 1])
    split.graph.erase_node(split)


def save_whole_projections(joint: fx.Graph) -> None:
    """Attention reads its operands from that by strides, where a part would have to be copied."""
    for split in joint.find_nodes(op="call_function", target=aten.split_with_sizes.default):
        _slice_instead(split)

    for node in joint.find_nodes(op="call_function", target=attention_gradients):
        operands: Any = node.args[3:6]
        copies = list(map(root_of, operands))
        are_copies = all(each.target is aten.clone.default for each in copies)
        if are_copies and len({root_of(each.all_input_nodes[0]) for each in copies}) == 1:
            for each in copies:
                require_recomputing(each)
