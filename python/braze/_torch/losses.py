"""A classifier's last layer and its loss, whose tensors are the largest of a training step.

The logits are stored once, in aligned rows, and one elementwise kernel turns them into their
gradient.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, fx

from .fakes import fake_of, same
from .operations.indexing import writes_one_per_line
from .operations.matmuls import ROW_MULTIPLE, is_worth_padding
from .statistics import converted
from .table import CASTS, overloads

_MEAN = 1
_SCATTERS = overloads("scatter.src scatter_add")
_ZEROS = overloads("zeros new_zeros zeros_like")


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """F.linear, with more outputs if a vocabulary would leave the rows of its gradient unaligned.

    Autograd then pads that gradient where it is computed. A matmul would have to copy it.
    """
    y = F.linear(input, weight, bias)
    count = weight.shape[0]
    is_odd = weight.dim() == 2 and isinstance(count, int) and count % ROW_MULTIPLE != 0
    has_plain_bias = bias is None or bias.shape == (count,)
    if not (is_odd and has_plain_bias and y.requires_grad and y.is_contiguous()):
        return y
    if not is_worth_padding(y, y.numel() // count, *weight.shape):
        return y

    def padded(x: Tensor) -> Tensor:
        return torch.cat([x, x.new_zeros(-count % ROW_MULTIPLE, *x.shape[1:])])

    wider = F.linear(input, padded(weight), None if bias is None else padded(bias))
    return wider[..., :count].contiguous()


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
