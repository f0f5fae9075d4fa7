"""A classifier's last layer and its loss, whose tensors are the largest of a training step.

The logits are stored once, in aligned rows, and one elementwise kernel turns them into their
gradient.
"""

import inspect
import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, fx

from .fakes import fake_of, same
from .internals import example_value, gives_plain_tensor
from .operations.indexing import writes_one_per_line
from .operations.matmuls import ROW_MULTIPLE, is_worth_padding
from .statistics import converted
from .table import CASTS, overloads

_MEAN = 1
# Methods of a tensor.
_KEEPING_ROWS = ("contiguous", "flatten", "float", "reshape", "view")
_SCATTERS = overloads("scatter.src scatter_add")
_ZEROS = overloads("zeros new_zeros zeros_like")


def _wider_linear(x: Tensor, weight: Tensor, bias: Tensor | None, is_masked: bool) -> Tensor:
    """With aligned rows. Those that are masked end in -inf, which a softmax ignores."""
    extra = -weight.shape[0] % ROW_MULTIPLE
    if bias is not None or is_masked:
        bias = weight.new_zeros(weight.shape[0]) if bias is None else bias
        bias = torch.cat([bias, bias.new_full([extra], -math.inf if is_masked else 0)])
    return F.linear(x, torch.cat([weight, weight.new_zeros(extra, weight.shape[1])]), bias)


def _narrowed(wider: Tensor, count: int) -> Tensor:
    return wider[..., :count].contiguous()


def _cross_entropy(wider: Tensor, dtype: torch.dtype, count: int, **given: Any) -> Tensor:
    """A class in the padding is still out of range."""
    target = torch.where(given["target"] < count, given["target"], wider.shape[-1])
    logits = wider.reshape(-1, wider.shape[-1]).to(dtype)
    return F.cross_entropy(**given | {"input": logits, "target": target})


def _is_worth_widening(y: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    count = weight.shape[0]
    is_odd = weight.dim() == 2 and isinstance(count, int) and count % ROW_MULTIPLE != 0
    has_plain_bias = bias is None or bias.shape == (count,)
    if not (is_odd and has_plain_bias and y.requires_grad and y.is_contiguous()):
        return False
    return is_worth_padding(y, y.numel() // count, *weight.shape)


def _loss_arguments(loss: fx.Node) -> dict[str, Any]:
    return dict(inspect.signature(F.cross_entropy).bind(*loss.args, **loss.kwargs).arguments)


def _is_plain_loss(node: fx.Node) -> bool:
    if node.target is not F.cross_entropy:
        return False
    given = _loss_arguments(node)
    logits, target = (example_value(given[name]) for name in ("input", "target"))
    ignored = given.get("ignore_index", -1)
    has_classes = logits.dim() == 2 and target.dtype == torch.int64
    is_even = given.get("weight") is None and given.get("label_smoothing", 0) == 0
    return has_classes and is_even and isinstance(ignored, int) and ignored < logits.shape[1]


def _losses_of(logits: fx.Node) -> list[fx.Node] | None:
    """Those that read all its rows as they are. None if anything else might change it."""
    losses: list[fx.Node] = []
    x = example_value(logits)
    for user in logits.users:
        y = example_value(user)
        if _is_plain_loss(user):
            losses.append(user)
        elif user.target in _KEEPING_ROWS and (y.dtype == x.dtype or user.target == "float"):
            is_alike = y.dim() > 0 and same(y.shape[-1], x.shape[-1])
            if not is_alike or (later := _losses_of(user)) is None:
                return None
            losses += later
        elif user.op != "output" and user.target != "size":
            return None
    return losses


def widen_classifiers(graph: fx.Graph) -> None:
    """In Dynamo's graph, where a vocabulary would leave the rows of a gradient unaligned.

    Autograd then pads that gradient where it is computed. A matmul would have to copy it.
    """
    for node in graph.find_nodes(op="call_function", target=F.linear):
        given: Any = dict(zip(("input", "weight", "bias"), node.args, strict=False)) | node.kwargs
        x, weight, bias = given["input"], given["weight"], given.get("bias")
        examples = fx.node.map_arg((node, weight, bias), example_value)
        if not (gives_plain_tensor(node) and _is_worth_widening(*examples)):
            continue

        losses, count = _losses_of(node) or [], example_value(weight).shape[0]
        with graph.inserting_before(node):
            wider = graph.call_function(_wider_linear, (x, weight, bias, bool(losses)))
        wider.meta = dict(node.meta)
        node.target, node.args, node.kwargs = _narrowed, (wider, count), {}
        for loss in losses:
            given = _loss_arguments(loss)
            dtype = example_value(given.pop("input")).dtype
            loss.target, loss.args, loss.kwargs = _cross_entropy, (wider, dtype, count), given


def nll_loss_backward(
    gradient: Tensor,
    x: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: int,
    ignored: int,
    total_weight: Tensor,
) -> Tensor:
    """PyTorch's own formula mentions x, which is then saved for nothing but its shape."""
    axis = min(x.dim() - 1, 1)
    shape = [1 if each == axis else size for each, size in enumerate(x.shape)]
    target = target.long().reshape(shape)
    counts = target != ignored
    target = torch.where(counts, target, 0)

    gradient = gradient / total_weight if reduction == _MEAN else gradient
    gradient = gradient.reshape(shape) if gradient.dim() > 0 else gradient
    gradient = gradient if weight is None else gradient * weight[target]
    return gradient.new_zeros(x.shape).scatter(axis, target, torch.where(counts, -gradient, 0))


def _only_term(total: fx.Node) -> fx.Node | None:
    """Of a sum along lines that are zeros but for one scattered element."""
    terms: Any = total.args[0]
    types = [fake_of(total).dtype]
    while terms.target in CASTS and fake_of(terms.args[0]).device == fake_of(total).device:
        types.append(fake_of(terms).dtype)
        terms = terms.args[0]
    if terms.target not in _SCATTERS or terms.args[0].target not in _ZEROS:
        return None

    zeros, axis, index, source = fake_of(terms.args)
    axes: Any = total.args[1]
    is_along = axes and len(axes) == 1 and axes[0] in (axis, axis - zeros.dim(), axis + zeros.dim())
    if not (is_along and total.args[2:] == (True,) and writes_one_per_line(zeros, axis, index)):
        return None
    if not all(map(same, source.shape, index.shape)):
        return None

    term: fx.Node = terms.args[3]
    for dtype in reversed(types):
        term = converted(term, dtype)
    return term


def skip_sums_of_one_term(graph: fx.Graph) -> None:
    """The gradient of log_softmax has one, where a loss reads a single class of each row."""
    for total in graph.find_nodes(op="call_function", target=torch.ops.aten.sum.dim_IntList):
        with graph.inserting_before(total):
            if (term := _only_term(total)) is not None:
                total.replace_all_uses_with(term)
                graph.erase_node(total)
