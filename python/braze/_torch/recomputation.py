"""Divides a joint graph into forward and backward, and limits what the latter computes again.

Two programs may round one expression differently: they sum in other orders, and carry other 16-bit
values in f32. A smooth function does not mind. But the gradient of `amax` looks for the elements
that equal the saved maximum, and would find none. So whatever jumps with its operands, as a
comparison does, is given the bits that the forward program had.
"""

import math
import operator
from collections.abc import Iterable
from typing import Any

import torch
from torch import fx

from . import internals
from .fakes import fake_of, from_tangents, reachable, tensors_in
from .head_sizes import specialize_heads
from .joint_attention import take_attention
from .layouts import keep_channels_last, keep_rows_contiguous
from .losses import skip_sums_of_one_term
from .partition import is_wanted
from .plain_attention import recompute_scores
from .projections import save_whole_projections
from .statistics import (
    add_call,
    compare_norms_again,
    converted,
    recompute_from_statistics,
    sizes_of,
)
from .table import CASTS, DIVISIONS, overloads

# These jump, and so does every operation that makes integers or booleans from floats.
_STEPS = DIVISIONS + overloads("floor ceil trunc round sign sgn max.dim min.dim")
# Like views, these give the same bits in every program.
_REPEATABLE = [operator.getitem, *CASTS, *overloads("abs neg relu clone")]
_POOL_GRADIENTS = overloads("max_pool2d_with_indices_backward max_pool3d_with_indices_backward")


def _has_floats(node: fx.Node) -> bool:
    return any(tensor.is_floating_point() for tensor in tensors_in(fake_of(node)))


def _jumps(node: fx.Node) -> bool:
    result = fake_of(node)
    is_discrete = isinstance(result, torch.Tensor) and not result.is_floating_point()
    return node.target in _STEPS or is_discrete


def _rounded_sources(node: fx.Node, forward: set[fx.Node]) -> list[fx.Node]:
    """The nearest floats of the forward graph that it reads, and whose bits may not repeat."""

    def is_source(each: fx.Node) -> bool:
        is_repeatable = each.target in _REPEATABLE or getattr(each.target, "is_view", False)
        return each in forward and not is_repeatable

    def operands(each: fx.Node) -> Iterable[fx.Node]:
        goes_on = each is node or not is_source(each)
        return filter(_has_floats, each.all_input_nodes if goes_on else ())

    sources = filter(is_source, reachable([node], operands) - {node})
    # Inputs and constants are what they are.
    return sorted(each for each in sources if any(map(_has_floats, each.all_input_nodes)))


def _to_save(groups: list[list[fx.Node]]) -> set[fx.Node]:
    """Each group is the sources of one jump, in the graph's order.

    Those that a checkpoint repeats agree with each other, and to save them would undo its purpose.
    They are saved only if a later source is, which may have been made from them.
    """
    saved: set[fx.Node] = set()
    while True:
        count = len(saved)
        for sources in groups:
            kept = [each for each in sources if each in saved or not internals.must_recompute(each)]
            saved.update(each for each in sources if kept and each <= kept[-1])
        if len(saved) == count:
            return saved


def _lighten_pool_gradients(graph: fx.Graph) -> None:
    """The partitioner then saves two or four bytes for each index, not eight, and not the pool's
    operand, of which only the shape counts."""
    for node in [
        each for each in graph.nodes if each.target in _POOL_GRADIENTS and is_wanted(each)
    ]:
        gradient, x, *window, indices = node.args
        plane = math.prod(fake_of(node).shape[-2 - _POOL_GRADIENTS.index(node.target) :])
        dtype = torch.int16 if internals.statically_known_true(plane <= 2**15) else torch.int32
        with graph.inserting_before(node):
            like = {"dtype": fake_of(x).dtype, "device": fake_of(x).device}
            shape = add_call(graph, torch.ops.aten.full.default, sizes_of(x), 0, **like)
            node.args = (gradient, shape, *window, converted(indices, dtype))


def partition_joint(
    joint: fx.GraphModule,
    inputs: Any,
    *,
    num_fwd_outputs: int,
    takes_all: bool = False,
    **settings: Any,
) -> Any:
    fake_mode = internals.detect_fake_mode([node.meta.get("val") for node in joint.graph.nodes])
    specialize_heads(joint.graph)
    with fake_mode:
        take_attention(joint.graph, takes_all=takes_all)

    internals.prepare_to_partition(joint)
    with fake_mode:
        recompute_scores(joint.graph, takes_all=takes_all)
    save_whole_projections(joint.graph)

    results = internals.tree_leaves(joint.graph.output_node().args)[:num_fwd_outputs]
    results = [result for result in results if isinstance(result, fx.Node)]
    forward = reachable(results, lambda node: node.all_input_nodes)
    with fake_mode:
        compare_norms_again(joint.graph, forward)
    backward = from_tangents(joint.graph)

    jumps = [node for node in joint.graph.nodes if node not in backward and _jumps(node)]
    saved = _to_save([_rounded_sources(node, forward) for node in jumps])
    for node in saved:
        internals.forbid_recomputing(node)

    with fake_mode:
        keep_channels_last(joint.graph)
        keep_rows_contiguous(joint.graph)
        _lighten_pool_gradients(joint.graph)
        skip_sums_of_one_term(joint.graph)
        recompute_from_statistics(joint.graph, forward, saved)
    return internals.cut_joint(joint, inputs, num_fwd_outputs=num_fwd_outputs, **settings)
