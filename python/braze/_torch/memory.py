"""Cuts a large backward graph into several programs, so that it needs no more memory than eager.

A program holds all its inputs and outputs from its start to its end. But each layer's gradients
could take the place of the activations that were saved for the layers after it.
"""

from torch import fx

from .fakes import bytes_of
from .table import overloads

# A program may hold so much longer than it needs to: a share of the graph's inputs, but at least
# what takes far longer to compute than one more call does.
_SHARE, _LEAST_BYTES = 32, 64 << 20

_ANCHORS = overloads("mm bmm convolution_backward")


def _root(node: fx.Node) -> fx.Node:
    while getattr(node.target, "is_view", False):
        node = node.all_input_nodes[0]
    return node


def find_cuts(graph: fx.Graph) -> set[fx.Node]:
    """The nodes that start a program.

    Each is a layer's first matmul: its operands are stored anyway, and it keeps its epilogue.
    """
    inputs = graph.find_nodes(op="placeholder")
    results = set(map(_root, graph.output_node().all_input_nodes))
    last_readers = {_root(each): node for node in graph.nodes for each in node.all_input_nodes}
    limit = max(sum(map(bytes_of, inputs)) // _SHARE, _LEAST_BYTES)

    cuts: set[fx.Node] = set()
    multiplied: set[fx.Node] = set()
    finished = made = 0
    for node in graph.nodes:
        operands = set(map(_root, node.all_input_nodes))
        if node.target in _ANCHORS:
            if min(finished, made) > limit and not operands & multiplied:
                cuts.add(node)
                finished = made = 0
            multiplied |= operands

        done = (each for each in operands if each.op == "placeholder")
        finished += sum(bytes_of(each) for each in done if last_readers[each] is node)
        made += bytes_of(node) if node in results else 0
    return cuts
