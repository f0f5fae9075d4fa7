"""Lets a backward graph compute a normalisation's result again, from its operand and statistics.

The partitioner cannot see into a composite, and would save its result: for a cross entropy, all the
logits once more, in f32. So the gradients that read it get a formula of their own, of which the
partitioner saves whatever is cheapest.
"""

import operator
from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import fx

from .fakes import fake_of, first_result
from .internals import must_recompute
from .operations.norms import with_row_statistics
from .partition import is_accepted, is_size_query
from .table import CASTS, named_arguments, overloads

aten = torch.ops.aten

# Besides those that PyTorch calls pointwise, these need no operand in memory.
_FUSED = CASTS + overloads("sum.dim_IntList zeros_like")


def add_call(graph: fx.Graph, target: Any, *arguments: Any, **named: Any) -> fx.Node:
    node = graph.call_function(target, arguments, named)
    node.meta["val"] = target(*fake_of(arguments), **named)
    return node


def sizes_of(x: fx.Node) -> list[Any]:
    return [
        size if isinstance(size, int) else add_call(x.graph, aten.sym_size.int, x, axis)
        for axis, size in enumerate(fake_of(x).shape)
    ]


def _result(node: fx.Node, index: int) -> fx.Node:
    return add_call(node.graph, operator.getitem, node, index)


def _affine(unit: fx.Node, weight: fx.Node | None, bias: fx.Node | None) -> fx.Node:
    for operation, operand in (aten.mul.Tensor, weight), (aten.add.Tensor, bias):
        unit = unit if operand is None else add_call(unit.graph, operation, unit, operand)
    return unit


def _standardized(x: fx.Node, mean: fx.Node, scale: fx.Node) -> fx.Node:
    wide = torch.promote_types(fake_of(x).dtype, torch.float32)
    return _affine(add_call(x.graph, aten.sub.Tensor, x, converted(mean, wide)), scale, None)


def converted(node: Any, dtype: torch.dtype) -> fx.Node:
    is_same = fake_of(node).dtype == dtype
    cast = torch.ops.prims.convert_element_type.default
    return node if is_same else add_call(node.graph, cast, node, dtype)


def _for_channels(x: fx.Node, values: Any, sizes: list[Any]) -> Any:
    """Views values for x's first axes with these sizes, and with 1 for its axes of space."""
    shape = [*sizes, *[1] * (fake_of(x).dim() - 2)]
    return values and add_call(x.graph, aten.view.default, values, shape)


def add_row_statistics(node: fx.Node) -> tuple[fx.Node, fx.Node]:
    """Has a softmax give each row's maximum and sum of exponentials too."""
    x, dim, *option = node.args
    with node.graph.inserting_before(node):
        whole = add_call(node.graph, with_row_statistics, x, dim, *option or [None], node.target)
        row_max, total = _result(whole, 1), _result(whole, 2)
    whole.meta |= {key: value for key, value in node.meta.items() if key != "val"}
    node.target, node.args = operator.getitem, (whole, 0)
    return row_max, total


def _softmax(node: fx.Node, given: dict[str, Any]) -> fx.Node:
    graph, softmax = node.graph, node.target
    row_max, total = add_row_statistics(node)
    shifted = add_call(graph, aten.sub.Tensor, given["self"], row_max)
    if softmax is aten._softmax.default:
        weights = add_call(graph, aten.exp.default, shifted)
        return _affine(weights, add_call(graph, aten.reciprocal.default, total), None)
    return add_call(graph, aten.sub.Tensor, shifted, add_call(graph, aten.log.default, total))


def _layer_norm(node: fx.Node, given: dict[str, Any]) -> fx.Node:
    unit = _standardized(given["input"], _result(node, 1), _result(node, 2))
    return _affine(unit, given["weight"], given["bias"])


def _rms_norm(node: fx.Node, given: dict[str, Any]) -> fx.Node:
    return _affine(_affine(given["input"], _result(node, 1), None), given["weight"], None)


def _batch_norm(node: fx.Node, given: dict[str, Any]) -> fx.Node:
    x = given["input"]
    if given.get("training"):
        mean, scale = _result(node, 1), _result(node, 2)
    else:
        mean, variance = given["running_mean"], given["running_var"]
        variance = converted(variance, torch.promote_types(fake_of(x).dtype, torch.float32))
        scale = add_call(x.graph, aten.add.Tensor, variance, given["eps"])
        scale = add_call(x.graph, aten.rsqrt.default, scale)

    parts = (mean, scale, given["weight"], given["bias"])
    mean, scale, weight, bias = (_for_channels(x, each, [-1]) for each in parts)
    return _affine(_standardized(x, mean, _affine(scale, weight, None)), None, bias)


def _group_norm(node: fx.Node, given: dict[str, Any]) -> fx.Node:
    x, batch, groups = given["input"], given["N"], given["group"]
    size = given["C"] // groups if isinstance(given["C"], int) else None
    size = size or add_call(x.graph, operator.floordiv, given["C"], groups)

    def for_each_channel(statistic: fx.Node) -> Any:
        column = add_call(x.graph, aten.unsqueeze.default, statistic, -1)
        repeated = add_call(x.graph, aten.expand.default, column, [batch, groups, size])
        return _for_channels(
            x, add_call(x.graph, aten.clone.default, repeated), [batch, given["C"]]
        )

    unit = _standardized(x, *(for_each_channel(_result(node, index)) for index in (1, 2)))
    return _affine(unit, *(_for_channels(x, given[name], [-1]) for name in ("weight", "bias")))


_FORMULAS: dict[Any, Callable[[fx.Node, dict[str, Any]], fx.Node]] = {
    operation: formula
    for names, formula in {
        "_softmax _log_softmax": _softmax,
        "native_layer_norm": _layer_norm,
        "_fused_rms_norm": _rms_norm,
        "_native_batch_norm_legit.no_stats _native_batch_norm_legit_functional": _batch_norm,
        "_native_batch_norm_legit_no_training": _batch_norm,
        "native_group_norm": _group_norm,
    }.items()
    for operation in overloads(names)
}


def _is_needed_in_memory(result: fx.Node, forward: Collection[fx.Node], *, is_viewed: bool) -> bool:
    """By the backward graph. What that reads through a forward view stays as it is."""

    def needs_it(user: fx.Node) -> bool:
        if getattr(user.target, "is_view", False):
            return _is_needed_in_memory(user, forward, is_viewed=is_viewed or user in forward)
        is_fused = torch.Tag.pointwise in getattr(user.target, "tags", ()) or user.target in _FUSED
        return user not in forward and (is_viewed or not is_fused)

    return any(map(needs_it, _readers(result)))


def _readers(node: fx.Node) -> list[fx.Node]:
    return [user for user in node.users if not is_size_query(user)]


def _computed_again(node: fx.Node, result: fx.Node) -> fx.Node:
    with node.graph.inserting_before(result.next):
        given = named_arguments(node.target, node.args, node.kwargs)
        return converted(_FORMULAS[node.target](node, given), fake_of(result).dtype)


def recompute_from_statistics(
    graph: fx.Graph, forward: Collection[fx.Node], saved: Collection[fx.Node]
) -> None:
    """`forward` has what the forward results depend on. The `saved` must keep their bits."""
    for node in [each for each in graph.nodes if each.target in _FORMULAS and each in forward]:
        result = first_result(node)
        if result is None or node in saved or must_recompute(node) or not is_accepted(node):
            continue

        readers = [user for user in _readers(result) if user not in forward]
        if readers and not _is_needed_in_memory(result, forward, is_viewed=False):
            again = _computed_again(node, result)
            for reader in readers:
                reader.replace_input_with(result, again)


def _repeats_its_bits(node: fx.Node) -> bool:
    """A batch norm does in training, if the statistics that it gives are those that it used."""
    if _FORMULAS.get(node.target) is not _batch_norm or must_recompute(node):
        return False
    given = named_arguments(node.target, node.args, node.kwargs)
    return bool(given.get("training")) and fake_of(node)[1].itemsize >= 4 and is_accepted(node)


def compare_norms_again(graph: fx.Graph, forward: Collection[fx.Node]) -> None:
    """The gradient of a ReLU asks where its result is 0. After a batch norm it can tell from the
    norm's operand, which the norm's own gradient reads anyway."""
    for test in graph.find_nodes(op="call_function", target=aten.le.Scalar):
        relu = test.all_input_nodes[0]
        while relu.target is aten.alias.default:
            relu = relu.all_input_nodes[0]
        if test in forward or test.args[1] != 0 or relu.target is not aten.relu.default:
            continue
        result: Any = relu.args[0]
        is_first = result.target is operator.getitem and result.args[1] == 0
        if is_first and _repeats_its_bits(result.args[0]):
            test.update_arg(0, _computed_again(result.args[0], result))
