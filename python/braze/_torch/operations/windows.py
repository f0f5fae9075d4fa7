"""Assignments to a part of an input, such as `cache[:, :, n : n + 1] = key`.

PyTorch traces one as a nest of slice_scatter and select_scatter, a level for each index. Those are
lowered elementwise, which fuses well, but reads the input at several places and so cannot overwrite
it. A scatter can, so the nest becomes one.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx

from ... import _functions as bz
from ..._core import DType
from ..._tracing import Value, call_op
from ..fakes import fake_of, is_dense, same
from ..internals import schema_of
from ..table import LOWERINGS, Call, Kind, Lowering, arrange, narrow, overloads, restore
from .indexing import write_slices

aten = torch.ops.aten

_VIEW_OF = {
    aten.slice_scatter.default: aten.slice.Tensor,
    aten.select_scatter.default: aten.select.int,
}
# These take only a shape and a type from their first operand.
_OVERWRITES = overloads("copy fill.Tensor fill.Scalar zeros_like full_like")


def write_window(x: torch.Tensor, source: torch.Tensor, views: Sequence[Any]) -> torch.Tensor:
    """Each view is the (dim, start, end, step) of a slice, or the (dim, index) of a select."""
    window = result = x.clone()
    for view in views:
        window = (aten.select.int if len(view) == 2 else aten.slice.Tensor)(window, *view)
    window.copy_(source)
    return result


def _view_in(node: fx.Node) -> tuple[Any, ...]:
    """The arguments after the tensors, with their defaults."""
    names = schema_of(node.target).arguments
    given = dict(zip((each.name for each in names), node.args, strict=False)) | dict(node.kwargs)
    rest = (each for each in names if each.name not in ("self", "src"))
    return tuple(given.get(each.name, each.default_value) for each in rest)


def _is_view(node: Any, target: fx.Node, views: Sequence[Any]) -> bool:
    for view in reversed(views):
        if node.target not in _VIEW_OF.values() or _view_in(node) != view:
            return False
        node = node.args[0]
    return node is target


def _readers_of(target: fx.Node) -> set[fx.Node]:
    """All that is computed from its elements."""
    found, unvisited = {target}, [target]
    while unvisited:
        node = unvisited.pop()
        for user in node.users.keys() - found:
            is_overwritten = user.target in _OVERWRITES and node not in user.args[1:]
            if not (is_overwritten or isinstance(fake_of(user), torch.SymInt)):
                found.add(user)
                unvisited.append(user)
    return found


def merge_assignments(graph: fx.Graph) -> None:
    """Leaves one whose new values depend on the old, since it needs a temporary either way."""
    for copy in graph.find_nodes(op="call_function", target=aten.copy_.default):
        target, result = copy.args[:2]
        source, views, nest = result, [], []  # type: ignore[var-annotated]
        while source.target in _VIEW_OF and _is_view(source.args[0], target, views):
            views.append(_view_in(source))
            nest.append(source)
            source = source.args[1]

        if not (nest and target.op == "placeholder" and is_dense(fake_of(target))):
            continue
        has_fixed_steps = all(isinstance(step, int) for view in views for step in view[3:])
        if has_fixed_steps and source not in _readers_of(target):
            result.target, result.args, result.kwargs = write_window, (target, source, views), {}
            for inner in nest[1:]:
                if not inner.users:
                    graph.erase_node(inner)


def _write_window(call: Call, x: Value, source: Value, views: Sequence[Any]) -> Value:
    if any(same(size, 0) for size in call.fake(1).shape):
        return x

    # For each axis of x, the positions along it that are written.
    chosen = [bz.arange(size) for size in x.shape]
    remaining = list(range(x.ndim))
    for dim, *bounds in views:
        axis = remaining.pop(dim) if len(bounds) == 1 else remaining[dim]
        chosen[axis] = _part_of(chosen[axis], *bounds)

    sizes = dict(zip(remaining, source.shape, strict=True))
    fakes = dict(zip(remaining, call.fake(1).shape, strict=True))
    order = call.order(0)
    shape = [sizes.get(axis, 1) for axis in range(x.ndim)]
    x, source = arrange(x, order), arrange(source.reshape(shape), order)
    cut = [i for i, a in enumerate(order) if not same(fakes.get(a, 1), call.fake(0).shape[a])]
    if not cut:
        return restore(source, order)

    # In the order of memory, the axes from the first that is cut to the last become one.
    first, end = cut[0], cut[-1] + 1
    counts = source.shape[first:end]
    index = bz.full(counts, 0, DType.i64)
    for place in range(first, end):
        along = narrow(chosen[order[place]], 0, 0, source.shape[place])
        index = index * x.shape[place] + along.reshape([*along.shape, *[1] * (end - 1 - place)])

    def merged(y: Value) -> Value:
        return y.reshape([*y.shape[:first], math.prod(y.shape[first:end]), *y.shape[end:]])

    written = write_slices(merged(x), index, merged(source), first, adds=False)
    return restore(written.reshape(x.shape), order)


def _part_of(line: Value, start: Any, *rest: Any) -> Value:
    """Of a select, or of a slice. Either may count from the end."""
    size = line.shape[0]
    if not rest:
        return narrow(line, 0, start % size, 1)
    end, step = rest
    start, end = 0 if start is None else start, size if end is None else end
    return call_op("slice", line, 0, start, end, step)


LOWERINGS[write_window] = Lowering(_write_window, Kind.work)
