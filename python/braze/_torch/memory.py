"""Cuts a large backward graph into several programs, so that it needs no more memory than eager.

A program holds all its inputs and outputs from its start to its end. But each layer's gradients
could take the place of the activations that were saved for the layers after it.
"""

import itertools
import operator
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import torch
from torch import fx

from .fakes import bytes_of, fake_of, reachable
from .partition import is_wanted
from .table import CASTS, overloads

aten = torch.ops.aten

# A program may hold so much more than the graph needs at its peak: a share of that, but at least
# what takes far longer to compute than one more call does.
_SHARE, _LEAST_BYTES = 64, 16 << 20

_ANCHORS = overloads("mm bmm convolution_backward")


@dataclass(frozen=True)
class _Tensor:
    size: int
    # The stages that write it and that last read it. The graph's own caller is before and after.
    first: int
    last: int
    # Whether a call into PyTorch reads it, which waits for the end of the program.
    is_left_over: bool


def _is_view(node: fx.Node) -> bool:
    is_part = node.target is operator.getitem
    return bool(getattr((node.all_input_nodes[0] if is_part else node).target, "is_view", False))


def root_of(node: fx.Node) -> fx.Node:
    """The tensor whose memory it views."""
    while _is_view(node):
        node = node.all_input_nodes[0]
    return node


def _operands(node: fx.Node) -> set[fx.Node]:
    return set(map(root_of, node.all_input_nodes))


def stage_starts(graph: fx.Graph, anchors: Collection[object]) -> list[fx.Node]:
    """Each is a layer's first matmul: its operands are stored anyway, and it keeps its epilogue.

    Batched ones in a row are one layer, since a cut through an attention would store its scores.
    """
    starts: list[fx.Node] = []
    multiplied: set[fx.Node] = set()
    previous = None
    for node in (each for each in graph.nodes if each.target in anchors):
        if not (_operands(node) & multiplied or node.target is previous is aten.bmm.default):
            starts.append(node)
        multiplied |= _operands(node)
        previous = node.target
    return starts


def _is_pytorchs(node: fx.Node) -> bool:
    return node.target is aten.convolution_backward.default and not is_wanted(node)


def _stored_tensors(graph: fx.Graph, starts: Sequence[fx.Node]) -> list[_Tensor]:
    """Those that no fusion does away with."""
    is_start = map(set(starts).__contains__, graph.nodes)
    stages = dict(zip(graph.nodes, itertools.accumulate(map(int, is_start)), strict=True))
    stages |= dict.fromkeys(graph.find_nodes(op="placeholder"), -1)
    stages[graph.output_node()] = len(starts) + 1

    last_readers = {each: node for node in graph.nodes for each in _operands(node)}
    multiplied = {x for node in graph.nodes if node.target in _ANCHORS for x in _operands(node)}
    left_over = {x for node in graph.nodes if _is_pytorchs(node) for x in _operands(node)}
    return [
        _Tensor(bytes_of(node), stages[node], stages[reader], node in left_over)
        for node, reader in last_readers.items()
        if node in multiplied or stages[node] != stages[reader]
    ]


def _bytes_held(tensors: Sequence[_Tensor], first: int, last: int) -> int:
    """By one program for these stages. Only its temporaries take each other's place."""
    held, changes = 0, [0] * (last - first + 2)
    for each in (x for x in tensors if x.first <= last and x.last >= first):
        if each.first < first or each.last > last or each.is_left_over:
            held += each.size
        else:
            changes[each.first - first] += each.size
            changes[each.last - first + 1] -= each.size
    return held + max(itertools.accumulate(changes))


def widen_where_needed(graph: fx.Graph) -> None:
    """Each reader gets a cast of its own, so that what passes between programs is narrow."""
    for cast in [node for node in graph.nodes if node.target in CASTS]:
        if fake_of(cast).itemsize <= fake_of(cast.args[0]).itemsize:
            continue
        for reader in sorted(cast.users)[1:]:
            if reader.op != "output":
                with graph.inserting_before(reader):
                    reader.replace_input_with(cast, graph.node_copy(cast))


def widen_at_the_end(graph: fx.Graph) -> None:
    """For the weights' gradients that PyTorch computes. Nothing needs them before then, so no
    program has to end for their sake."""
    output = graph.output_node()
    for call in filter(_is_pytorchs, list(graph.nodes)):
        tail = sorted(reachable(call.users, lambda node: node.users) - {output, *call.users})
        if all(len(node.all_input_nodes) == 1 for node in tail):
            for node in tail:
                output.prepend(node)


def sum_with_the_loss(graph: fx.Graph, cuts: Collection[fx.Node]) -> None:
    """Where the gradient of the logits is a program of its own, its kernel sums the bias's too."""
    first = next((node for node in graph.nodes if node.target in _ANCHORS), None)
    if first is not None and first in cuts:
        for total in graph.find_nodes(op="call_function", target=aten.sum.dim_IntList):
            if total.all_input_nodes[0] < first < total:
                first.prepend(total)


def find_cuts(graph: fx.Graph) -> set[fx.Node]:
    """The nodes that start a program."""
    starts = stage_starts(graph, _ANCHORS)
    tensors = _stored_tensors(graph, starts)
    peak = max(_bytes_held(tensors, stage, stage) for stage in range(len(starts) + 1))
    limit = peak + max(peak // _SHARE, _LEAST_BYTES)

    cuts: set[fx.Node] = set()
    first = 0
    for stage, start in enumerate(starts, 1):
        if _bytes_held(tensors, first, stage) > limit:
            cuts.add(start)
            first = stage
    return cuts
