"""Chooses the strides of results.

Those that the user sees must be eager's, but PyTorch traces some operations with others. Their
kernels choose a layout by rules that differ between devices and between releases, so the kernel
itself is asked: it runs once, on tensors like those that are traced.
"""

import operator
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, fx

from . import internals
from .fakes import (
    Order,
    example_of,
    fake_of,
    first_result,
    is_dense,
    order_of,
    reachable,
    tensors_in,
)
from .partition import is_wanted
from .table import CASTS, DIVISIONS, LOWERINGS, Kind, overloads

_ASKED = overloads(
    """
    roll repeat channel_shuffle pixel_shuffle pixel_unshuffle
    reflection_pad1d reflection_pad2d reflection_pad3d
    replication_pad1d replication_pad2d replication_pad3d
    native_batch_norm _native_batch_norm_legit.no_stats _native_batch_norm_legit_functional
    _native_batch_norm_legit_no_training native_group_norm _fused_rms_norm
    log_sigmoid_forward nll_loss2d_forward binary_cross_entropy
    floor_divide div.Tensor_mode pow.Scalar xlogy.Tensor special_xlog1py
    """
)

_CONVOLUTIONS = overloads("convolution convolution_backward")
_GRADIENTS = _CONVOLUTIONS[1]
_ALIASES = overloads("alias detach")
_ROW_NORMS = overloads("native_layer_norm _fused_rms_norm")

_is_tracing_as_it_is: ContextVar[bool] = ContextVar("is_tracing_as_it_is", default=False)


def _eager_order(operation: Any, arguments: Any) -> Order:
    def real(x: Any) -> Any:
        if not isinstance(x, Tensor):
            return example_of(x) if isinstance(x, torch.SymInt) else x
        shape, strides = ([example_of(n) for n in each] for each in (x.shape, x.stride()))
        tensor = torch.empty_strided(shape, strides, dtype=x.dtype, device=x.device)
        # Zero is a valid class and a valid probability, but no divisor.
        return tensor.fill_(int(operation in DIVISIONS))

    with internals.outside_of_tracing():
        positional, named = internals.tree_map(real, arguments)
        return order_of(next(tensors_in(operation(*positional, **named))))


def _is_in_doubt(arguments: Any) -> bool:
    leaves = internals.tree_leaves(arguments)
    sized = [x for x in leaves if isinstance(x, Tensor | torch.SymInt)]
    is_known = not any(isinstance(x, torch.SymFloat) for x in leaves)
    return (
        any(order_of(x) != tuple(range(x.dim())) for x in tensors_in(arguments))
        and is_known
        and not internals.free_unbacked_symbols(sized)
    )


def _trace_as_it_is(operation: Any, *positional: Any, **named: Any) -> Any:
    token = _is_tracing_as_it_is.set(True)
    try:
        return operation(*positional, **named)
    finally:
        _is_tracing_as_it_is.reset(token)


def _laid_out(operation: Any, decompose: Callable[..., Any] | None) -> Callable[..., Any]:
    def trace(*positional: Any, **named: Any) -> Any:
        if _is_tracing_as_it_is.get():
            return NotImplemented
        results = decompose(*positional, **named) if decompose else NotImplemented
        if results is NotImplemented:
            results = _trace_as_it_is(operation, *positional, **named)
        if not _is_in_doubt((positional, named)):
            return results

        first, *others = [results] if isinstance(results, Tensor) else results
        order = _eager_order(operation, (positional, named))
        if not (is_dense(first) and order_of(first) == order):
            empty = torch.empty_permuted(first.shape, order, dtype=first.dtype, device=first.device)
            first = torch.ops.aten.copy.default(empty, first)
        return (first, *others) if others else first

    return trace


def with_eagers_strides(table: Mapping[Any, Callable[..., Any]]) -> dict[Any, Callable[..., Any]]:
    """Of a table of decompositions. What has none is traced as it is, before it is laid out."""
    return {**table, **{each: _laid_out(each, table.get(each)) for each in _ASKED}}


def _takes_any_layout(user: fx.Node) -> bool:
    if user.target in _ALIASES or user.target is operator.getitem:
        return all(map(_takes_any_layout, user.users))
    if isinstance(fake_of(user), torch.SymInt):
        return user.target is not torch.ops.aten.sym_stride.int
    return user.target is _GRADIENTS or (
        is_wanted(user) and LOWERINGS[user.target].kind is not Kind.view
    )


def _restore_layouts(gradients: fx.Node) -> None:
    """PyTorch's kernel gives them their channels last, now that an operand has."""
    gradients.meta["val"] = _GRADIENTS(*fake_of(gradients.args))
    for user in list(gradients.users):
        traced, actual = fake_of(user), fake_of(gradients)[user.args[1]]
        if traced is not None and traced.is_contiguous() and not actual.is_contiguous():
            with user.graph.inserting_after(user):
                copy = user.graph.call_function(
                    torch.ops.aten.clone.default,
                    (user,),
                    {"memory_format": torch.contiguous_format},
                )
            user.replace_all_uses_with(copy, lambda reader, copy=copy: reader is not copy)
            copy.meta, user.meta = user.meta, {**user.meta, "val": actual}


def keep_channels_last(graph: fx.Graph) -> None:
    """For what follows from a convolution's result, where only Braze and convolutions read it.

    Within one program the compiler does this itself, but a joint graph becomes two.
    """
    following: set[fx.Node] = set()
    for node in graph.nodes:
        operands = [each for each in node.all_input_nodes if each in following]
        if node.target is _GRADIENTS and operands and not is_wanted(node):
            _restore_layouts(node)
        if not (node.target in _CONVOLUTIONS or operands) or not is_wanted(node):
            continue
        result = first_result(node)
        if result is None or (fake := fake_of(result)).dim() < 3:
            continue
        if LOWERINGS[node.target].kind is Kind.view:
            if node.target in _ALIASES:
                node.meta["val"] = fake_of(operands[0])
                following.add(node)
            continue

        following.add(result)
        order = (0, *range(2, fake.dim()), 1)
        if order_of(fake) == tuple(sorted(order)) and all(map(_takes_any_layout, result.users)):
            moved = torch.empty_permuted(fake.shape, order, dtype=fake.dtype, device=fake.device)
            node.meta["val"] = (moved, *fake_of(node)[1:]) if result is not node else moved
            result.meta["val"] = moved


def _can_become_contiguous(node: fx.Node) -> bool:
    is_pointwise = torch.Tag.pointwise in getattr(node.target, "tags", ()) or node.target in CASTS
    if not (is_pointwise and isinstance(fake := fake_of(node), Tensor)):
        return False
    is_permuted = order_of(fake) != tuple(range(fake.dim()))
    return is_permuted and is_wanted(node) and all(map(_takes_any_layout, node.users))


def keep_rows_contiguous(graph: fx.Graph) -> None:
    """For the sums that a norm reads, where only Braze does.

    A sum has the strides of its first term. So a transposed input, such as a convolution's result,
    would pass its own through all the layers of a transformer.
    """
    rows: Any = [node.args[0] for node in graph.nodes if node.target in _ROW_NORMS]
    moved = reachable(
        filter(_can_become_contiguous, rows),
        lambda node: filter(_can_become_contiguous, [*node.all_input_nodes, *node.users]),
    )
    for node in moved:
        node.meta["val"] = fake_of(node).new_empty(fake_of(node).shape)
