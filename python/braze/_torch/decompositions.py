"""The operations that are traced as simpler ones, so that they need no lowering of their own.

Attention is not among them: its fused forward and backward kernels belong together. Nor is
anything whose parts Braze lacks, since PyTorch's own kernel is faster than those parts.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, fx

from . import losses, projections
from .fakes import same
from .internals import (
    find_operation,
    get_decompositions,
    gives_plain_tensor,
    schema_of,
    statically_known_true,
)
from .layouts import with_eagers_strides
from .operations.norms import has_plain_order
from .operations.resampling import interpolate
from .table import DIVISIONS, overloads

aten = torch.ops.aten

# PyTorch's own decompositions, each with all its overloads.
_BORROWED = """
    native_group_norm_backward native_batch_norm_backward batch_norm_backward
    _batch_norm_with_update _batch_norm_with_update_functional _batch_norm_no_update
    native_batch_norm cudnn_batch_norm cudnn_batch_norm_backward _fused_rms_norm_backward
    _weight_norm_interface renorm

    _softmax_backward_data _log_softmax_backward_data
    nll_loss_forward nll_loss2d_forward
    mse_loss mse_loss_backward smooth_l1_loss smooth_l1_loss_backward huber_loss huber_loss_backward
    binary_cross_entropy binary_cross_entropy_backward binary_cross_entropy_with_logits
    soft_margin_loss soft_margin_loss_backward

    elu_backward gelu_backward glu glu_backward hardshrink hardsigmoid_backward
    hardswish_backward hardtanh hardtanh_backward leaky_relu_backward
    log_sigmoid_forward log_sigmoid_backward logit logit_backward mish_backward
    _prelu_kernel _prelu_kernel_backward sigmoid_backward softplus_backward
    softshrink tanh_backward threshold threshold_backward native_dropout_backward

    addcdiv addcmul addr deg2rad rad2deg frac heaviside lerp logaddexp logaddexp2 nan_to_num sinc
    special_entr special_xlog1py xlogy

    aminmax count_nonzero linalg_cross nansum

    channel_shuffle diag_embed eye pixel_shuffle pixel_unshuffle repeat roll rot90 stack tril triu
    split unsafe_split unsafe_split_with_sizes unbind select_backward slice_backward zero
    alias_copy expand_copy permute_copy squeeze_copy t_copy transpose_copy unsqueeze_copy view_copy
"""

# PyTorch would rather save a tensor for the backward graph than compute it again through one of
# these, which it does not know to be mere views. They become views that it knows.
_VIEWS = "detach transpose.int _unsafe_view"

# Each _foreach_ operation of these names becomes the plain one on each tensor in turn.
_FOR_EACH = """
    abs add addcdiv addcmul clamp_max clamp_min copy div exp lerp log maximum minimum mul neg pow
    reciprocal rsqrt sigmoid sign sqrt sub zero
"""

(_ASSERT,) = overloads("_assert_async.msg")


def _dropout(x: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    if train is False or p == 0:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    kept = torch.rand_like(x, dtype=torch.float32) >= p
    return x * kept * (0.0 if p == 1 else 1 / (1 - p)), kept


def _layer_norm_backward(
    gradient: Tensor, x: Tensor, shape: Any, mean: Tensor, scale: Tensor, *others: Any
) -> Any:
    """On the CPU the scale has x's type, and PyTorch's formula would divide it in that."""
    scale = scale.to(torch.promote_types(scale.dtype, torch.float32))
    return _borrowed(aten.native_layer_norm_backward.default)(
        gradient, x, shape, mean, scale, *others
    )


def _silu_backward(gradient: Tensor, x: Tensor) -> Tensor:
    """PyTorch 2.11's formula spells the sigmoid out, with a quotient that must then be exact."""
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    gate = wide.sigmoid()
    return (gradient * gate * (1 + wide * (1 - gate))).to(gradient.dtype)


def _convolution_backward(gradient: Tensor, *others: Any) -> Any:
    """One gradient a call, since PyTorch may keep the weights'."""
    *operands, wanted = others
    if sum(wanted) < 2 and not wanted[2]:
        return NotImplemented
    dx, dweights = (
        aten.convolution_backward(gradient, *operands, [i == place for i in range(3)])[place]
        if wanted[place]
        else None
        for place in (0, 1)
    )
    return dx, dweights, gradient.sum([0, *range(2, gradient.dim())]) if wanted[2] else None


def _vector_norm(*positional: Any, **named: Any) -> Any:
    if has_plain_order(*positional, **named):
        return NotImplemented
    return _borrowed(aten.linalg_vector_norm.default)(*positional, **named)


@functools.cache
def _borrowed(operation: Any) -> Any:
    return get_decompositions([operation])[operation]


def _softshrink_backward(gradient: Tensor, x: Tensor, bound: float) -> Tensor:
    return torch.where(x.abs() <= bound, 0, gradient)


def _softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """PyTorch 2.11's formula multiplies by 0 what it drops, so that an infinite gradient becomes
    NaN, where eager's becomes 0."""
    return F.softshrink(torch.where(input.abs() <= lambd, 0, input), lambd)


def replace_early(module: fx.GraphModule) -> None:
    """In Dynamo's graph: the functions that PyTorch takes apart before it looks at the table."""
    for graph in (each for each in module.modules() if isinstance(each, fx.GraphModule)):
        for node in graph.graph.find_nodes(op="call_function", target=F.softshrink):
            node.target = _softshrink
            graph.recompile()

    # These have no rules for subclasses, transforms, or the gradient of a subgraph.
    projections.join_linears(module.graph)
    losses.widen_classifiers(module.graph)
    for node in module.graph.find_nodes(op="call_function", target=F.interpolate):
        if gives_plain_tensor(node):
            node.target = interpolate
    module.recompile()


def _is_integer(x: Any) -> bool:
    if isinstance(x, Tensor):
        return not (x.is_floating_point() or x.is_complex())
    return isinstance(x, int | torch.SymInt)


def _check_divisor(a: Any, b: Any, *, rounding_mode: str | None = "floor") -> Any:
    """On the CPU eager refuses to divide integers by zero, where Braze would give 0."""
    tensors = [x for x in (a, b) if isinstance(x, Tensor)]
    is_checked = rounding_mode is not None and all(map(_is_integer, (a, b)))
    if is_checked and all(x.is_cpu and not same(x.numel(), 0) for x in tensors):
        if isinstance(b, Tensor):
            _ASSERT((b != 0).all(), "ZeroDivisionError")
        elif not statically_known_true(b != 0):
            _ASSERT(torch.full((), b, device="cpu") != 0, "ZeroDivisionError")
    return NotImplemented


def _for_each(name: str) -> Callable[..., list[Tensor]]:
    def one(*operands: Any, **named: Any) -> Any:
        if name in ("addcdiv", "addcmul") and len(operands) == 4:
            return getattr(aten, name)(*operands[:3], value=operands[3])
        plain = {"maximum": "clamp_min", "minimum": "clamp_max"}.get(name, name)
        return getattr(aten, plain)(*operands, **named)

    def each(*operands: Any, **named: Any) -> list[Tensor]:
        count = next(len(operand) for operand in operands if isinstance(operand, Sequence))
        lists = [x if isinstance(x, Sequence) else [x] * count for x in operands]
        return [one(*row, **named) for row in zip(*lists, strict=True)]

    return each


def _is_functional(operation: Any) -> bool:
    return not any(argument.is_out for argument in schema_of(operation).arguments)


@functools.cache
def table() -> dict[Any, Callable[..., Any]]:
    borrowed = get_decompositions([find_operation("aten", name) for name in _BORROWED.split()])
    borrowed |= get_decompositions(overloads(_VIEWS))
    decompositions: dict[Any, Callable[..., Any]] = {**borrowed}
    decompositions[aten.native_dropout.default] = _dropout
    decompositions[aten.native_layer_norm_backward.default] = _layer_norm_backward
    decompositions[aten.silu_backward.default] = _silu_backward
    decompositions[aten.convolution_backward.default] = _convolution_backward
    decompositions[aten.linalg_vector_norm.default] = _vector_norm
    decompositions[aten.softshrink_backward.default] = _softshrink_backward
    decompositions |= dict.fromkeys(DIVISIONS, _check_divisor)
    decompositions |= dict.fromkeys(
        overloads("nll_loss_backward nll_loss2d_backward"), losses.nll_loss_backward
    )

    # These take their factors as one tensor on the host.
    excluded = overloads("_foreach_addcdiv.Tensor _foreach_addcmul.Tensor")
    for name in _FOR_EACH.split():
        packet = find_operation("aten", f"_foreach_{name}")
        for operation in (getattr(packet, overload) for overload in packet.overloads()):
            if _is_functional(operation) and operation not in excluded:
                decompositions[operation] = _for_each(name)
    return with_eagers_strides(decompositions)
