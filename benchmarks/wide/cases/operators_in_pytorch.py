"""The operators for which onnxruntime has no kernel on the CPU. PyTorch is the peer instead."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from wide.case import Case, Function
from wide.cases.operator_table import case
from wide.files import Inputs

# The first that has all of these.
OPSET = 29
Q8_BLOCK, Q8_BYTES = 32, 34


def beside(nodes: str, function: Function, inputs: Inputs, size: int, **options: Any) -> Case:
    alone = case(nodes, inputs, size, opset=OPSET, **options)
    return replace(alone, function=lambda: function, peers=["eager"], dtype=torch.float32)


def shaped(*shapes: tuple[int | None, ...], dtype: torch.dtype = torch.float32) -> Inputs:
    """With the case's size for None."""

    def draw(shape: list[int]) -> Tensor:
        return (
            torch.randn(shape) if dtype.is_floating_point else torch.randint(256, shape).to(dtype)
        )

    return lambda n: [draw([size or n for size in shape]) for shape in shapes]


def split_gelu(x: Tensor, bias: Tensor) -> Tensor:
    first, second = (x + bias).chunk(2, -1)
    return first * F.gelu(second)


def group_norm(x: Tensor, scale: Tensor, bias: Tensor, skip: Tensor | None = None) -> Tensor:
    x = x if skip is None else x + skip
    return F.silu(F.group_norm(x.movedim(3, 1), 32, scale, bias)).movedim(1, 3)


def convolution(x: Tensor, weights: Tensor) -> Tensor:
    return F.conv2d(x.movedim(3, 1), weights.movedim(3, 1)).movedim(1, 3)


def grouped_matmul(x: Tensor, weights: Tensor, groups: Tensor) -> Tensor:
    y = x.new_empty(*groups.shape, weights.shape[2])
    for group, matrix in enumerate(weights):
        rows, choices = torch.nonzero(groups == group, as_tuple=True)
        y[rows, choices] = x[rows] @ matrix
    return y


def routed(n: int) -> list[Tensor]:
    return [torch.randn(n, 256), torch.randn(8, 256, 256), torch.randint(8, (n, 2))]


def q8_blocks(_: int) -> list[Tensor]:
    count = 1024 * 1024 // Q8_BLOCK
    scales = torch.rand(count, 1).half().view(torch.uint8)
    return [torch.cat([scales, torch.randint(256, (count, Q8_BLOCK)).byte()], 1).flatten()]


def q8_decoded(packed: Tensor) -> Tensor:
    scales, codes = packed.view(-1, Q8_BYTES).split([Q8_BYTES - Q8_BLOCK, Q8_BLOCK], 1)
    return (scales.view(torch.float16).float() * codes.view(torch.int8)).view(1024, 1024)


def of_any_size() -> Iterator[Case]:
    row, token, image, bias = (None, 1024), (1, None, 1280), (None, 56, 56, 64), (1280,)
    yield beside("Expm1(a)", torch.expm1, shaped(row), 256)
    yield beside("Log1p(a)", torch.log1p, lambda n: [torch.rand(n, 1024)], 256)
    yield beside("LogCumSumExp<axis=1>(a)", lambda x: x.logcumsumexp(1), shaped(row), 256)
    yield beside("GeGLU(a, b)", lambda a, b: F.gelu(a) * b, shaped(row, row), 256)
    yield beside("SwiGLU(a, b)", lambda a, b: F.silu(a) * b, shaped(row, row), 256)
    yield beside("ms.BiasAdd(a, b, c)", lambda a, b, c: a + b + c, shaped(token, bias, token), 128)
    yield beside("ms.BiasSplitGelu(a, b)", split_gelu, shaped(token, bias), 128)
    yield beside(
        "ms.GemmFastGelu(a, b)",
        lambda a, b: F.gelu(a @ b, approximate="tanh"),
        shaped(row, (1024, 1024)),
        64,
    )
    yield beside("GroupedMatMul(a, b, c)", grouped_matmul, routed, 64)

    norm, scaled = "GroupNorm<groups=32, activation=1>", (image, (64,), (64,))
    yield beside(f"ms.{norm}(a, b, c)", group_norm, shaped(*scaled), 1)
    yield beside(f"ms.Skip{norm}(a, b, c, d)", group_norm, shaped(*scaled, image), 1)
    filtered = shaped(image, (64, 3, 3, 64))
    yield beside("ms.NhwcConv(a, b)", convolution, filtered, 1)
    yield beside(
        'ms.NhwcFusedConv<activation="Relu">(a, b)', lambda *x: convolution(*x).relu(), filtered, 1
    )

    flex = beside(
        "ai.onnx.preview.FlexAttention(a, b, c)",
        F.scaled_dot_product_attention,
        shaped(*[(1, 12, None, 64)] * 3),
        128,
    )
    yield replace(flex, name="FlexAttention")

    codes = shaped(row, row, dtype=torch.uint8)
    yield beside('ms.MulInteger(a, "", b)', lambda a, b: a.int() * b.int(), codes, 256)
    yield beside(
        "ms.QLinearReduceMean<axes=[1], keepdims=0>(a, one, zero, one, zero)",
        lambda x: x.float().mean(1).round().byte(),
        shaped(row, dtype=torch.uint8),
        256,
        one=1.0,
        zero=lambda: torch.tensor(0, dtype=torch.uint8),
    )


def cases(device: str) -> Iterator[Case]:
    for each in of_any_size():
        yield from each.at(each.shape, (10 * each.shape[0],))
    nodes = 'DequantizePacked<format="gguf:q8_0", shape=[1024, 1024]>(a)'
    yield replace(beside(nodes, q8_decoded, q8_blocks, 1), fresh_step=None)
