"""Finds the results that can be written straight into the input that they are copied to."""

from collections import defaultdict
from collections.abc import Mapping

import torch
from torch import fx

from .fakes import fake_of, is_dense, order_of, same
from .partition import Partition, Region


def _lie_alike(a: torch.Tensor, b: torch.Tensor) -> bool:
    return (
        (a.dtype, a.device, order_of(a)) == (b.dtype, b.device, order_of(b))
        and all(map(same, a.shape, b.shape))
        and is_dense(a)
        and is_dense(b)
    )


def find_updates(
    partition: Partition,
    reads: Mapping[Region | fx.Node, list[fx.Node]],
    protected: set[fx.Node],
) -> dict[fx.Node, fx.Node]:
    """For each such result, its `copy_`. The protected ones must have memory of their own."""
    readers = defaultdict(list)
    for place, step in enumerate(partition.steps):
        for node in reads[step]:
            readers[partition.root(node)].append((place, step))
    writers = {
        node: place
        for place, step in enumerate(partition.steps)
        if isinstance(step, Region)
        for node in step.nodes
    }

    updates = {}
    for copy in partition.steps:
        if isinstance(copy, Region) or copy.target is not torch.ops.aten.copy_.default:
            continue
        target, result = copy.all_input_nodes[0], copy.all_input_nodes[-1]
        if target.op != "placeholder" or result not in writers or result in protected:
            continue
        # A call into PyTorch may have left a view of the old value for a later step.
        is_free = all(
            step is copy or (isinstance(step, Region) and place <= writers[result])
            for place, step in readers[target]
        )
        if is_free and result not in updates and _lie_alike(fake_of(target), fake_of(result)):
            updates[result] = copy
    return updates
