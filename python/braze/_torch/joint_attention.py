"""Gives Braze both directions of an attention, or neither."""

import operator

import torch
from torch import fx

from . import dropout
from .fakes import fake_of
from .operations import attention
from .partition import is_accepted
from .table import named_arguments


def _passes_on(node: fx.Node) -> bool:
    return node.target is operator.getitem or getattr(node.target, "is_view", False)


def _serves_only(node: fx.Node, reader: fx.Node) -> bool:
    return node is reader or (
        _passes_on(node) and all(_serves_only(user, reader) for user in node.users)
    )


def _forward_of(log_total: fx.Node) -> fx.Node:
    while _passes_on(log_total):
        log_total = log_total.all_input_nodes[0]
    return log_total


def _replace(forward: fx.Node, backward: fx.Node) -> None:
    operands = attention.operands_of(forward.target, forward.args, forward.kwargs)
    if chance := attention.dropout_of(forward):
        with forward.graph.inserting_before(forward):
            words = dropout.draw_words(operands[0], operands[1], 2)
        operands = (*operands, (*words, dropout.threshold(chance), chance))
    given = named_arguments(backward.target, backward.args, backward.kwargs)
    result = fake_of(forward)[0]
    wide = torch.promote_types(result.dtype, torch.float32)

    forward.target, forward.args, forward.kwargs = attention.attention_with_statistics, operands, {}
    forward.meta["val"] = result, result.new_empty([*result.shape[:3], 1], dtype=wide)
    with forward.graph.inserting_after(forward):
        shift = forward.graph.call_function(operator.getitem, (forward, 1))
    shift.meta = {**forward.meta, "val": fake_of(forward)[1]}

    backward.target, backward.kwargs = attention.attention_gradients, {}
    backward.args = (backward.args[0], given["out"], shift, *operands)
    backward.meta["val"] = tuple(fake_of(backward)[:3])


def _erase_if_unused(node: fx.Node) -> None:
    for user in list(node.users):
        if _passes_on(user):
            _erase_if_unused(user)
    if not node.users:
        node.graph.erase_node(node)


def take_attention(graph: fx.Graph, *, takes_all: bool) -> None:
    """Unless it has statistics that others read, or a bias whose gradient is wanted."""
    for backward in [node for node in graph.nodes if node.target in attention.BACKWARD]:
        forward = _forward_of(named_arguments(backward.target, backward.args, {})["logsumexp"])
        if forward.target not in attention.FORWARD or not is_accepted(forward):
            continue
        if not all(user.args[1] == 0 or _serves_only(user, backward) for user in forward.users):
            continue

        has_bias_gradient = any(user.args[1] == 3 and user.users for user in backward.users)
        has_all = all(each is not None for each in fake_of(backward)[:3])
        if has_all and not has_bias_gradient and (takes_all or attention.trains_quicker(forward)):
            _replace(forward, backward)
            _erase_if_unused(forward)
            _erase_if_unused(backward)
