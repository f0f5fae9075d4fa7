"""Convolutions and their gradients. Braze's have the channels last, and PyTorch's second."""

import operator
from collections.abc import Sequence
from typing import Any

import torch

from ... import _functions as bz
from ..._tracing import Value, call_op
from ..fakes import example_of, same
from ..table import Call, convert, lowers, named_arguments, narrow, stretch
from .matmuls import allows_tf32


def channels_last(x: Value) -> Value:
    return x.transpose(0, *range(2, x.ndim), 1)


def channels_second(x: Value) -> Value:
    return x.transpose(0, -1, *range(1, x.ndim - 1))


def for_each_axis(numbers: Sequence[Any], count: int) -> list[Any]:
    """PyTorch lets one number stand for all."""
    return list(numbers) * (count // len(numbers))


def _given(call: Call, positional: Sequence[Any]) -> tuple[dict[str, Any], Value, Value, list[Any]]:
    """The arguments by name; x and the weights; and the strides, dilations and padding."""
    given = named_arguments(call.node.target, positional, {})
    x, weights = channels_last(given["input"]), channels_last(given["weight"])
    window = [for_each_axis(given[name], x.ndim - 2) for name in ("stride", "dilation", "padding")]
    channels = weights.shape[0] if given["transposed"] else weights.shape[-1] * given["groups"]
    return given, stretch(x, [*x.shape[:-1], channels]), weights, window


def _is_plain(operation: Any, *positional: Any) -> bool:
    given = named_arguments(operation, positional, {})
    x, weights = given["input"], given["weight"]
    steps = [*given["stride"], *given["dilation"], given["groups"]]
    return (
        x.is_floating_point()
        and x.dtype == weights.dtype
        and x.dim() == weights.dim()
        and all(isinstance(step, int) for step in steps)
        and all(example_of(size) > 0 for size in weights.shape)
    )


def _only_skips(given: dict[str, Any], weights: torch.Tensor) -> bool:
    """Whether it takes single pixels with a stride, as a residual network's shortcuts do."""
    has_one_tap = all(same(size, 1) for size in weights.shape[2:])
    is_unpadded = all(isinstance(each, int) and each == 0 for each in given["padding"])
    return has_one_tap and is_unpadded and max(given["stride"]) > 1 and not given["transposed"]


def _with_gaps(x: Value, strides: Sequence[int], space: Sequence[Any]) -> Value:
    """Puts zeros between its pixels. What reads that needs them nowhere in memory."""
    for axis, (stride, size) in enumerate(zip(strides, space, strict=True), 1):
        widths = [(0, stride - 1 if each == axis + 1 else 0) for each in range(x.ndim + 1)]
        shape = [n * stride if each == axis else n for each, n in enumerate(x.shape)]
        x = narrow(bz.pad(bz.expand_dims(x, axis + 1), widths).reshape(shape), axis, 0, size)
    return x


def _is_slower(operation: Any, *positional: Any) -> bool:
    """A depthwise convolution has no use for TF32. The weights' gradient would store each element
    once for each window, and on the CPU that of a strided one's input multiplies by zeros."""
    given = named_arguments(operation, positional, {})
    _, channels, *kernel = map(example_of, given["weight"].shape)
    if given["groups"] > 1 and channels == 1:
        return False
    strides = for_each_axis(given["stride"], len(kernel))
    overlaps = any(map(operator.gt, kernel, strides))
    stores_windows = given.get("output_mask", [False] * 2)[1] and overlaps
    has_gaps = "output_mask" in given and given["input"].is_cpu and max(given["stride"]) > 1
    has_gaps = has_gaps and not _only_skips(given, given["weight"])
    return stores_windows or has_gaps or allows_tf32(given["input"], torch.backends.cudnn.conv)


def _conditions(operation: Any) -> dict[str, Any]:
    return {
        "when": lambda result, *given: _is_plain(operation, *given),
        "is_slower": lambda result, *given: _is_slower(operation, *given),
    }


@lowers("convolution", **_conditions(torch.ops.aten.convolution.default))
def _convolution(call: Call, *positional: Any) -> Value:
    given, x, weights, window = _given(call, positional)
    space, groups = call.shape[2:], given["groups"]
    y = call_op("convolution", x, weights, *window, space, groups, given["transposed"])
    if given["bias"] is not None:
        y = y + stretch(convert(given["bias"], y.dtype), y.shape[-1:])
    return channels_second(y)


@lowers("convolution_backward", **_conditions(torch.ops.aten.convolution_backward.default))
def _convolution_backward(call: Call, gradient: Value, *positional: Any) -> list[Value]:
    """A transposed convolution is the gradient of a plain one, so its x and y change places."""
    given, x, weights, window = _given(call, (gradient, *positional))
    groups, transposed = given["groups"], given["transposed"]
    filters = weights.shape[-1] * groups if transposed else weights.shape[0]
    dy = channels_last(gradient)
    dy = stretch(dy, [x.shape[0], *dy.shape[1:-1], filters])

    space, kernel = x.shape[1:-1], weights.shape[1:-1]
    if _only_skips(given, call.fake(2)):
        strides, dilations, padding = window
        dense = [1] * len(strides), dilations, padding
        dx = call_op("convolution", dy, weights, *dense, dy.shape[1:-1], groups, True)
        dx = _with_gaps(dx, strides, space)
    else:
        dx = call_op("convolution", dy, weights, *window, space, groups, not transposed)
    ends = (dy, x) if transposed else (x, dy)
    dweights = call_op("convolution_weight_gradient", *ends, kernel, *window, groups)
    return [channels_second(dx), channels_second(dweights)]
