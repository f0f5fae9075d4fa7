"""Cuts a long forward graph, so that the GPU starts while the host allocates later results.

A program is launched once all its results exist, and in training those are hundreds.
"""

import itertools

from torch import fx

from .fakes import bytes_of, fake_of, tensors_in
from .memory import root_of, stage_starts
from .table import overloads

# The results of the first program, and how many times more each cut has before it than the last.
_FIRST_RESULTS, _GROWTH = 16, 3
# With smaller results on average the GPU would wait for the host anyway.
_LEAST_BYTES = 1 << 20
# Enough to reach the end of a residual block.
_CHOICES = 4

_ANCHORS = overloads("mm addmm convolution")


def _bytes_stored_for(cut: fx.Node, nodes: list[fx.Node], results: set[fx.Node]) -> int:
    """Those that pass the cut, and would not be in memory otherwise."""
    read = {root_of(x) for node in nodes[nodes.index(cut) :] for x in node.all_input_nodes}
    return sum(bytes_of(x) for x in read - results if x < cut and x.op == "call_function")


def find_cuts(graph: fx.Graph) -> set[fx.Node]:
    """The nodes that start a program."""
    nodes = list(graph.nodes)
    results = {
        node
        for node in map(root_of, graph.output_node().all_input_nodes)
        if node.op == "call_function" and any(x.is_cuda for x in tensors_in(fake_of(node)))
    }
    if sum(map(bytes_of, results)) < _LEAST_BYTES * len(results):
        return set()

    made = dict(zip(nodes, itertools.accumulate(int(x in results) for x in nodes), strict=True))
    starts = stage_starts(graph, _ANCHORS)
    cuts: set[fx.Node] = set()
    wanted = _FIRST_RESULTS
    while choices := [x for x in starts if wanted <= made[x] <= len(results) // 2][:_CHOICES]:
        cut = min(choices, key=lambda x: _bytes_stored_for(x, nodes, results))
        cuts.add(cut)
        wanted = _GROWTH * made[cut]
    return cuts
