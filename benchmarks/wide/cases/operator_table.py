"""The operators of docs/onnx.md that operators.py lacks. A case has its operator's name."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from wide.case import Case
from wide.cases.operators import (
    IMAGE,
    PAIR,
    ROWS,
    at_two_sizes,
    fractions,
    indexed,
    integers,
    normal,
    operator,
    weights,
)
from wide.files import Inputs

# By the reason.
NOT_TIMED = {
    "they compute nothing": "Constant Shape Size OptionalGetElement OptionalHasElement",
    "they are timed with what reads their sequence": "SequenceConstruct SequenceEmpty "
    "SequenceErase SequenceInsert SequenceLength SplitToSequence",
    "they are in the group of loops": "GRU LSTM",
}

UNARY = (
    "Asinh Ceil Celu Cosh Dropout EyeLike Flatten Floor HardSigmoid Hardmax Identity IsInf IsNaN "
    "LeakyRelu LpNormalization Selu Shrink Sinh Softsign Tan ThresholdedRelu"
)
BINARY = "Equal Greater GreaterOrEqual LessOrEqual Mean Min Sub Sum"
TOKENS = normal(1, None, 768)
# A scale and a zero point, as the inputs `s, z`.
CODING = {"s": 0.05, "z": lambda: torch.tensor(32, dtype=torch.uint8)}
SIGNED_ZERO = {"zero": lambda: torch.tensor(0, dtype=torch.int8)}


def case(nodes: str, inputs: Inputs = ROWS, size: int = 256, **options: Any) -> Case:
    """It is named after the operator of its last node. `ms.` stands for com.microsoft."""
    last = nodes.rpartition(" = ")[2]
    name = last.replace("<", "(").partition("(")[0]
    name = f"{name[3:]}-microsoft" if name.startswith("ms.") else name
    return operator(name, nodes.replace("ms.", "com.microsoft."), inputs, size, **options)


def whole(dtype: torch.dtype, *shape: int | None, count: int = 1) -> Inputs:
    """As `normal`, with integers from 1 on. A bool is random."""
    low, high = (0, 2) if dtype == torch.bool else (1, 8)
    return lambda n: [
        torch.randint(low, high, [size or n for size in shape], dtype=dtype) for _ in range(count)
    ]


def codes(*shape: int | None, count: int = 1) -> Inputs:
    return lambda n: [integers(torch.uint8, *(size or n for size in shape))() for _ in range(count)]


def elementwise() -> Iterator[Case]:
    yield from (case(f"{op}(a)") for op in UNARY.split())
    yield from (case(f"{op}(a, b)", PAIR) for op in BINARY.split())
    for op in "And", "Or", "Xor":
        yield case(f"{op}(a, b)", whole(torch.bool, None, 1024, count=2))
    for op in "BitwiseAnd", "BitwiseOr", "BitwiseXor", "Mod":
        yield case(f"{op}(a, b)", whole(torch.int32, None, 1024, count=2))
    yield case("Not(a)", whole(torch.bool, None, 1024))
    yield case("BitwiseNot(a)", whole(torch.int32, None, 1024))
    yield case('BitShift<direction="RIGHT">(a, b)', whole(torch.uint8, None, 1024, count=2))
    yield case("Acosh(a)", lambda n: [1 + x for x in fractions(n)])
    yield case("Clip(a, low, high)", low=0.0, high=1.0)
    yield case("CastLike(a, like)", like=lambda: torch.zeros(1, dtype=torch.float16))
    yield case("BitCast<to=6>(a)", opset=26)
    yield case("Swish(a)", opset=24)
    for op in "FastGelu", "Gelu", "QuickGelu":
        yield case(f"ms.{op}(a)")
    yield case("ms.BiasGelu(a, w)", w=weights(1024))


def reductions() -> Iterator[Case]:
    for op in "L1", "LogSum", "Min", "Prod", "SumSquare":
        yield case(
            f"Reduce{op}(a, axes)", lambda n: [x / 50 + 0.99 for x in fractions(n)], axes=[1]
        )
    yield case("ArgMin<axis=1>(a)")
    yield case("CumProd(a, one)", lambda n: [x / 50 + 0.99 for x in fractions(n)], opset=26, one=1)
    for op in "GlobalLpPool", "GlobalMaxPool", "MeanVarianceNormalization":
        yield case(f"{op}(a)", IMAGE, 1)
    yield case("LpPool<kernel_shape=[3,3], strides=[2,2]>(a)", IMAGE, 1)

    scale = {"w": lambda: 0.5 + torch.rand(64)}
    yield case("BatchNormalization(a, w, w, w, w)", IMAGE, 1, **scale)
    yield case("GroupNormalization<num_groups=8>(a, w, w)", IMAGE, 1, **scale)
    yield case("RMSNormalization(a, w)", TOKENS, opset=23, w=weights(768))
    yield case("SimplifiedLayerNormalization(a, w)", TOKENS, w=weights(768))
    for op in "SkipLayerNormalization", "SkipSimplifiedLayerNormalization":
        yield case(f"ms.{op}(a, b, w)", normal(1, None, 768, count=2), w=weights(768))
    for op in "NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss":
        yield case(f"{op}(a, b)", lambda n: [torch.rand(n, 1000), torch.randint(1000, (n,))])


def unpooled(n: int) -> list[Tensor]:
    return [torch.randn(n, 64, 28, 28), 4 * torch.arange(n * 64 * 28 * 28).view(n, 64, 28, 28)]


def picked_rows(n: int) -> list[Tensor]:
    return [torch.randn(n, 1024), torch.randperm(n)[:, None]]


def moves() -> Iterator[Case]:
    yield case("Reshape(a, shape)", shape=[-1, 32])
    yield case("Unsqueeze(a, axes)", axes=[0])
    yield case("Squeeze(a, axes)", TOKENS, axes=[0])
    yield case("Expand(a, shape)", normal(None, 1), shape=[1, 1024])
    yield case("s = Shape(a)  y = ConstantOfShape(s)")
    yield case("y, z = Split<axis=1, num_outputs=2>(a)")
    yield case("SpaceToDepth<blocksize=2>(a)", IMAGE, 1)
    yield case("CenterCropPad<axes=[2,3]>(a, shape)", IMAGE, 1, shape=[48, 64])
    yield case("Upsample(a, scales)", IMAGE, 1, opset=9, scales=[1.0, 1, 2, 2])
    yield case("MaxUnpool<kernel_shape=[2,2], strides=[2,2]>(a, b)", unpooled, 1)
    yield case("GatherND(a, b)", picked_rows)
    yield case("ScatterND(a, b, a)", picked_rows)
    yield case("Scatter<axis=1>(a, b, a)", indexed, 128, opset=10)
    yield case("TensorScatter(a, w)", normal(1, 8, None, 64), opset=24, w=weights(1, 8, 1, 64))
    yield case(
        "ReverseSequence<batch_axis=0, time_axis=1>(a, b)",
        lambda n: [torch.randn(n, 64, 64), torch.randint(64, (n,))],
        64,
    )
    yield case("s = SplitToSequence<axis=1>(a, part)  y = SequenceAt(s, one)", part=512, one=1)
    yield case("s = SequenceConstruct(a, b)  y = ConcatFromSequence<axis=1>(s)", PAIR)


def signals() -> Iterator[Case]:
    for op in "BlackmanWindow", "HammingWindow", "HannWindow":
        yield case(f"n = Size(a)  y = {op}(n)", normal(None), 4096)
    yield case(
        "n = Size(a)  y = MelWeightMatrix(bands, n, rate, low, high)",
        normal(None),
        512,
        bands=80,
        rate=16000,
        low=0.0,
        high=8000.0,
    )
    yield case(
        "n = Shape<end=1>(a)  s = Concat<axis=0>(n, image)  y = AffineGrid(a, s)",
        normal(None, 2, 3),
        1,
        image=[1, 224, 224],
    )
    yield case(
        "DeformConv<pads=[1,1,1,1]>(a, w, b)",
        lambda n: [torch.randn(n, 64, 28, 28), torch.randn(n, 18, 28, 28)],
        1,
        w=weights(64, 64, 3, 3),
    )


def noise() -> Iterator[Case]:
    """Two runtimes draw other numbers, so only their mean squares are compared."""
    for each in (
        case("RandomNormalLike(a)"),
        case("RandomUniformLike(a)"),
        case("RandomNormal<shape=[256,1024]>()"),
        case("RandomUniform<shape=[256,1024]>()"),
        case("Bernoulli(a)", fractions),
        case("Multinomial<sample_size=64>(a)"),
    ):
        yield replace(each, tolerance=0.05, checked=lambda y: [y[0].float().square().mean()])


def layers() -> Iterator[Case]:
    w, bias = weights(1024, 1024), weights(1024)
    yield case("Det(a)", normal(None, 4, 4), 1000, tolerance=1e-3)
    yield case("RNN<hidden_size=256>(a, w, w)", normal(None, 1, 256), 50, w=weights(1, 256, 256))
    yield case('ms.FusedGemm<activation="Relu">(a, w, bias)', size=64, w=w, bias=bias)
    for op in "FusedMatMul", "TransposeMatMul":
        yield case(f"ms.{op}<transB=1, alpha=0.5>(a, w)", size=64, w=w)
    yield case('ms.FusedConv<activation="Relu">(a, w)', IMAGE, 1, w=weights(64, 64, 3, 3))
    yield case(
        "y, z = CausalConvWithState(a, w)", normal(1, 768, None), opset=27, w=weights(768, 1, 4)
    )


def token_ids(n: int) -> list[Tensor]:
    return [torch.randint(1000, (1, n), dtype=torch.int32)]


def with_positions(n: int) -> list[Tensor]:
    return [torch.randn(1, n, 768), torch.arange(n)[None]]


def gated_deltas(n: int) -> list[Tensor]:
    """Queries, keys of about unit length and values; then decays and rates."""
    return [*(torch.randn(3, 1, n, 768) / 8), -torch.rand(1, n, 12), torch.rand(1, n, 12)]


def attention() -> Iterator[Case]:
    three = normal(1, None, 768, count=3)
    heads = "q_num_heads=12, kv_num_heads=12"
    table = {"w": weights(2048, 32, scale=1)}
    yield case(f"Attention<{heads}>(a, b, c)", three, 128, opset=23)
    yield case(
        f'y, z = LinearAttention<{heads}, update_rule="linear">(a, b, c)', three, 8, opset=27
    )
    yield case(f'y, z = ms.LinearAttention<{heads}>(a, b, c, "", d, e)', gated_deltas, 32)
    gates = normal(1, None, 12, count=2)
    yield case("y, z = ms.LinearAttentionGate(a, w, w, b)", gates, 1024, w=weights(12))
    yield case("ms.GatedRMSNorm(a, w, b)", normal(1, None, 768, count=2), 128, w=weights(64))
    yield case("ms.GatedAdd(a, b, c)", lambda n: [*PAIR(n), torch.rand(n, 1)])
    yield case("RotaryEmbedding<num_heads=12>(a, w, w, b)", with_positions, 128, opset=23, **table)
    yield case("ms.RotaryEmbedding<num_heads=12>(a, b, w, w)", with_positions, 128, **table)
    yield case("ms.MultiHeadAttention<num_heads=12>(a, b, c)", three, 128)
    yield case(
        "ms.Attention<num_heads=12>(a, w, bias)",
        TOKENS,
        128,
        w=weights(768, 2304),
        bias=weights(2304),
    )
    yield case(
        "n = Shape<start=1, end=2>(a)  total = Cast<to=6>(n)  last = Sub(total, one) "
        "y, k, v = ms.GroupQueryAttention<num_heads=12, kv_num_heads=12>"
        '(a, b, c, "", "", last, total)',
        three,
        128,
        one=lambda: torch.ones(1, dtype=torch.int32),
    )
    yield case(
        'y, z = ms.EmbedLayerNormalization(a, "", table, table, "", w, w)',
        token_ids,
        128,
        table=weights(2048, 768),
        w=weights(768),
    )


def quantized(nodes: str, inputs: Inputs, size: int, **constants: Any) -> Case:
    """A code may differ by one."""
    return case(nodes, inputs, size, tolerance=0.02, **CODING | constants)


def quantized_moves() -> Iterator[Case]:
    rows, pair = codes(None, 1024), codes(None, 1024, count=2)
    image = codes(None, 64, 56, 56)
    yield quantized("QuantizeLinear(a, s, z)", ROWS, 256)
    yield quantized("DequantizeLinear(a, s, z)", rows, 256)
    for op in "QLinearAdd", "QLinearMul":
        yield quantized(f"ms.{op}(a, s, z, b, s, z, s, z)", pair, 256)
    for op in "QLinearLeakyRelu", "QLinearSigmoid":
        yield quantized(f"ms.{op}(a, s, z, s, z)", rows, 256)
    yield quantized(
        "ms.QLinearSoftmax<opset=13>(a, s, z, fine, z)", codes(None, 64), 4096, fine=1 / 2048
    )
    yield quantized("ms.QLinearConcat<axis=1>(s, z, a, s, z, b, s, z)", pair, 256)
    yield quantized(
        "ms.QLinearWhere(a, b, s, z, c, s, z, s, z)",
        lambda n: [torch.rand(n, 1024) < 0.5, *pair(n)],
        256,
    )
    yield quantized("ms.QLinearAveragePool<kernel_shape=[3,3]>(a, s, z, s, z)", image, 1)
    yield quantized("ms.QLinearGlobalAveragePool(a, s, z, s, z)", image, 1)
    yield quantized("ms.NhwcMaxPool<kernel_shape=[3,3]>(a)", codes(None, 56, 56, 64), 1)
    yield quantized(
        "ms.GatherBlockQuantized<block_size=32>(w, a, scales)",
        token_ids,
        128,
        w=integers(torch.uint8, 1000, 384),
        scales=weights(1000, 24),
    )
    yield quantized(
        'y, m = ms.QEmbedLayerNormalization(a, "", table, table, "", w, w, "", '
        's, s, "", s, s, z, z, "", z, z)',
        token_ids,
        128,
        table=integers(torch.uint8, 2048, 768),
        w=integers(torch.uint8, 768),
    )


def quantized_layers() -> Iterator[Case]:
    rows, image = codes(None, 1024), codes(None, 64, 56, 56)
    matrix = {"w": integers(torch.int8, 1024, 1024), "wide": 2.0, **SIGNED_ZERO}
    filters = matrix | {"w": integers(torch.int8, 64, 64, 3, 3)}
    yield quantized("ConvInteger(a, w)", image, 1, w=integers(torch.uint8, 64, 64, 3, 3))
    yield quantized("QLinearConv(a, s, z, w, s, zero, wide, z)", image, 1, **filters)
    yield quantized("QLinearMatMul(a, s, z, w, s, zero, wide, z)", rows, 64, **matrix)
    yield quantized('ms.QGemm(a, s, z, w, s, zero, "", wide, z)', rows, 64, **matrix)
    yield quantized("ms.MatMulIntegerToFloat(a, w, s, s, z, zero)", rows, 64, **matrix)
    yield quantized("ms.DynamicQuantizeMatMul(a, w, s, zero)", ROWS, 64, **matrix)
    yield quantized(
        "ms.MatMulInteger16(a, w)",
        whole(torch.int16, None, 256),
        64,
        w=integers(torch.int16, 256, 256),
    )
    yield quantized(
        "ms.MatMulBnb4<K=1024, N=1024, block_size=64, quant_type=1>(a, w, scales)",
        ROWS,
        1,
        w=integers(torch.uint8, 1024 * 512),
        scales=weights(1024 * 16),
    )
    yield quantized(
        'ms.QAttention<num_heads=12>(a, w, bias, s, fine, "", z, zero)',
        codes(1, None, 768),
        128,
        w=integers(torch.int8, 768, 2304),
        bias=weights(2304),
        fine=0.0005,
        **SIGNED_ZERO,
    )
    yield quantized(
        'ms.DynamicQuantizeLSTM<hidden_size=256>(a, w, w, "", "", "", "", "", fine, z0, fine, z0)',
        normal(None, 1, 256),
        50,
        w=integers(torch.int8, 1, 256, 1024),
        fine=[0.001],
        z0=lambda: torch.zeros(1, dtype=torch.int8),
    )


def cases(device: str) -> Iterator[Case]:
    for family in layers, attention, quantized_layers, quantized_moves, signals, noise:
        yield from at_two_sizes(family(), device)
    for family in moves, reductions, elementwise:
        yield from at_two_sizes(family(), device)
