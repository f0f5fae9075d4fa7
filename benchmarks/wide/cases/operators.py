"""Single ONNX operators and short chains, at a usual size and at ten times it."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from wide.case import Case, Function
from wide.cases.models import FILE_PEERS
from wide.files import OPSET, Inputs, from_text


def normal(*shape: int | None, count: int = 1) -> Inputs:
    """So many tensors of that shape, with the case's size for None."""
    return lambda n: [torch.randn([size or n for size in shape]) for _ in range(count)]


def weights(*shape: int, scale: float = 0.05) -> Callable[[], Tensor]:
    return lambda: scale * torch.randn(shape)


def integers(dtype: torch.dtype, *shape: int) -> Callable[[], Tensor]:
    """Within 6 bits, since without VNNI onnxruntime's sums of two products saturate."""
    return lambda: torch.randint(64, shape, dtype=dtype)


def operator(
    name: str,
    nodes: str,
    inputs: Inputs,
    size: int,
    eager: Function | None = None,
    tolerance: float = 1e-4,
    opset: int = OPSET,
    **constants: Any,
) -> Case:
    """`nodes` and `constants` are as for files.from_text. `eager` is the same in PyTorch."""
    text = nodes if " = " in nodes else f"y = {nodes}"
    return Case(
        "operators",
        name,
        inputs,
        ["onnx"],
        [],
        (size,),
        file=from_text(f"operator {name}", text, inputs, (size,), opset, **constants),
        rivals={"eager": lambda *_: eager} if eager else {},
        fresh_step=(1 + size // 50,),
        tolerance=tolerance,
    )


def boxes(count: int, extent: float, side: float) -> Tensor:
    corner = (extent - side) * torch.rand(count, 2)
    return torch.cat([corner, corner + side * (0.2 + 0.8 * torch.rand(count, 2))], 1)


def regions(count: int) -> list[Tensor]:
    """One large box among small ones."""
    rois = torch.cat([torch.tensor([[0.0, 0, 127, 127]]), boxes(count - 1, 127, 8)])
    return [torch.randn(1, 64, 128, 128), rois, torch.zeros(count, dtype=torch.int64)]


def fractions(n: int) -> list[Tensor]:
    return [0.05 + 0.9 * torch.rand(n, 1024)]


def indexed(n: int) -> list[Tensor]:
    return [torch.randn(n, 1024), torch.rand(n, 1024).argsort(1)]


ROWS, PAIR = normal(None, 1024), normal(None, 1024, count=2)
IMAGE = normal(None, 64, 56, 56)

UNARY = "Abs Neg Relu Sigmoid Tanh Exp Erf Sin Cos Atan Softplus Mish Elu HardSwish Gelu Round Sign"
POSITIVE = "Log Sqrt Reciprocal Asin Acos Atanh"
BINARY = "Add Mul Div Max Less PRelu"
REDUCTIONS = "Sum Mean Max L2 LogSumExp"


def elementwise() -> Iterator[Case]:
    for op in UNARY.split():
        yield operator(op, f"{op}(a)", ROWS, 256, getattr(torch, op.lower(), None))
    for op in POSITIVE.split():
        yield operator(op, f"{op}(a)", fractions, 256, getattr(torch, op.lower()))
    for op in BINARY.split():
        yield operator(op, f"{op}(a, b)", PAIR, 256)
    yield operator("Pow", "Pow(a, three)", ROWS, 256, lambda x: x**3, three=3.0)
    yield operator("Cast", "Cast<to=10>(a)", ROWS, 256, Tensor.half)
    yield operator("Where", "m = Less(a, b)  y = Where(m, a, b)", PAIR, 256)


def reductions() -> Iterator[Case]:
    for op in REDUCTIONS.split():
        yield operator(f"Reduce{op}", f"Reduce{op}(a, axes)", ROWS, 512, axes=[1])
    yield operator("ReduceSum-columns", "ReduceSum(a, axes)", ROWS, 512, axes=[0])
    yield operator("ArgMax", "ArgMax<axis=1>(a)", ROWS, 512, lambda x: x.argmax(1, True), 0)
    yield operator("Softmax", "Softmax(a)", ROWS, 128, lambda x: x.softmax(1))
    yield operator("LogSoftmax-columns", "LogSoftmax<axis=0>(a)", ROWS, 128)
    yield operator("CumSum-rows", "CumSum(a, axis)", ROWS, 256, lambda x: x.cumsum(1), axis=1)
    yield operator("CumSum-columns", "CumSum(a, axis)", ROWS, 256, lambda x: x.cumsum(0), axis=0)
    yield operator("LayerNormalization", "LayerNormalization(a, w)", ROWS, 256, w=weights(1024))
    yield operator(
        "InstanceNormalization", "InstanceNormalization(a, w, w)", IMAGE, 1, w=weights(64)
    )
    yield operator("LRN", "LRN<size=5>(a)", IMAGE, 1, lambda x: F.local_response_norm(x, 5))


def windows() -> Iterator[Case]:
    yield operator("Conv", "Conv<pads=[1,1,1,1]>(a, w)", IMAGE, 1, w=weights(64, 64, 3, 3))
    yield operator(
        "Conv-stem",
        "Conv<strides=[2,2], pads=[3,3,3,3]>(a, w)",
        normal(None, 3, 224, 224),
        1,
        w=weights(64, 3, 7, 7),
    )
    yield operator(
        "Conv-grouped", "Conv<group=8, pads=[1,1,1,1]>(a, w)", IMAGE, 1, w=weights(64, 8, 3, 3)
    )
    yield operator(
        "Conv-depthwise", "Conv<group=64, pads=[3,3,3,3]>(a, w)", IMAGE, 1, w=weights(64, 1, 7, 7)
    )
    yield operator(
        "Conv-1d-dilated",
        "Conv<dilations=[3], pads=[9,9]>(a, w)",
        normal(1, 128, None),
        1000,
        w=weights(128, 128, 7),
    )
    yield operator(
        "Conv-3d", "Conv(a, w)", normal(None, 16, 16, 32, 32), 1, w=weights(16, 16, 3, 3, 3)
    )
    yield operator(
        "ConvTranspose", "ConvTranspose<strides=[2,2]>(a, w)", IMAGE, 1, w=weights(64, 32, 4, 4)
    )
    yield operator(
        "ConvTranspose-depthwise",
        "ConvTranspose<group=21, strides=[8,8]>(a, w)",
        normal(None, 21, 16, 16),
        1,
        w=weights(21, 1, 16, 16),
    )
    yield operator(
        "MaxPool",
        "MaxPool<kernel_shape=[5,5], pads=[2,2,2,2]>(a)",
        IMAGE,
        1,
        lambda x: F.max_pool2d(x, 5, 1, 2),
    )
    yield operator(
        "AveragePool",
        "AveragePool<kernel_shape=[3,3], strides=[2,2]>(a)",
        IMAGE,
        1,
        lambda x: F.avg_pool2d(x, 3, 2),
    )
    yield operator(
        "GlobalAveragePool", "GlobalAveragePool(a)", IMAGE, 2, lambda x: x.mean((2, 3), True)
    )
    yield operator(
        "Col2Im",
        "Col2Im(a, image, block)",
        normal(None, 16 * 9, 54 * 54),
        1,
        lambda x: F.fold(x, 56, 3),
        image=[56, 56],
        block=[3, 3],
    )


def resampling() -> Iterator[Case]:
    for mode in "nearest", "linear", "cubic":
        nodes = f'Resize<mode="{mode}">(a, "", scales)'
        yield operator(f"Resize-{mode}", nodes, IMAGE, 1, scales=[1.0, 1, 2, 2])
    yield operator(
        "Resize-0.7",
        'Resize<mode="linear">(a, "", scales)',
        normal(1, 16, None, 200),
        201,
        tolerance=1e-3,
        scales=[1, 1, 0.7, 0.7],
    )
    yield operator(
        "GridSample",
        "GridSample(a, b)",
        lambda n: [torch.randn(n, 32, 64, 64), 2 * torch.rand(n, 64, 64, 2) - 1],
        1,
        lambda x, grid: F.grid_sample(x, grid, align_corners=False),
    )
    yield operator("RoiAlign", "RoiAlign<output_height=7, output_width=7>(a, b, c)", regions, 50)


def moves() -> Iterator[Case]:
    yield operator("Transpose", "Transpose(a)", ROWS, 512, lambda x: x.T.contiguous())
    yield operator(
        "Transpose-chain",
        "t = Transpose<perm=[0,2,3,1]>(a)  r = Reshape(t, windows) "
        "u = Transpose<perm=[0,1,3,2,4,5]>(r)  y = Reshape(u, rows)",
        IMAGE,
        1,
        windows=[-1, 8, 7, 8, 7, 64],
        rows=[-1, 49, 64],
    )
    yield operator(
        "Concat-many",
        f"Concat<axis=1>({', '.join(32 * 'ab')})",
        normal(None, 16, count=2),
        256,
        lambda *pair: torch.cat(32 * pair, 1),
    )
    yield operator(
        "Pad-reflect",
        'Pad<mode="reflect">(a, pads)',
        IMAGE,
        1,
        lambda x: F.pad(x, [3] * 4, "reflect"),
        pads=[0, 0, 3, 3] * 2,
    )
    yield operator(
        "Slice",
        "Slice(a, start, end, axis, step)",
        ROWS,
        512,
        start=[1],
        end=[1000],
        axis=[1],
        step=[3],
    )
    yield operator("Tile", "Tile(a, times)", ROWS, 64, lambda x: x.repeat(2, 3), times=[2, 3])
    yield operator("DepthToSpace", "DepthToSpace<blocksize=2>(a)", IMAGE, 1)
    yield operator("Trilu", "Trilu(a)", ROWS, 256, torch.triu)
    yield operator(
        "Gather",
        "Gather(table, a)",
        lambda n: [torch.randint(8000, (n,))],
        512,
        table=weights(8000, 768),
    )
    yield operator(
        "GatherElements", "GatherElements<axis=1>(a, b)", indexed, 128, lambda x, i: x.gather(1, i)
    )
    yield operator(
        "ScatterElements",
        "ScatterElements<axis=1>(a, b, a)",
        indexed,
        128,
        lambda x, i: x.scatter(1, i, x),
    )
    yield operator(
        "OneHot",
        "OneHot(a, depth, values)",
        lambda n: [torch.randint(1000, (n,))],
        256,
        depth=1000,
        values=[0.0, 1],
    )
    yield operator(
        "Range-of-float",
        "s = Shape<end=1>(a)  n = Squeeze(s)  f = Cast<to=1>(n) "
        "r = Range(zero, f, one)  y = Add(r, a)",
        normal(None),
        1000,
        zero=0.0,
        one=1.0,
    )


def algorithms() -> Iterator[Case]:
    for k in 5, 50:
        nodes, inputs = "y, i = TopK(a, k)", normal(8, None)
        yield operator(f"TopK-{k}", nodes, inputs, 3000, lambda x, k=k: x.topk(k).values, k=[k])
    yield operator("Unique", "Unique(a)", lambda n: [torch.randint(n, (n,))], 2000, torch.unique, 0)
    yield operator(
        "NonZero", "r = Relu(a)  y = NonZero(r)", ROWS, 64, lambda x: x.relu().nonzero().T, 0
    )
    yield operator(
        "Compress",
        "m = Less(b, zero)  y = Compress<axis=0>(a, m)",
        lambda n: [torch.randn(n, 64), torch.randn(n)],
        4000,
        zero=0.0,
    )
    yield operator(
        "NonMaxSuppression",
        "NonMaxSuppression(a, b, most, overlap, least)",
        lambda n: [boxes(n, 640, 120)[None], torch.rand(1, 80, n) ** 8],
        300,
        tolerance=0,
        most=[100],
        overlap=[0.5],
        least=[0.25],
    )
    yield operator(
        "DFT",
        "DFT(a)",
        normal(None, 1024, 1),
        16,
        lambda x: torch.view_as_real(torch.fft.fft(x[..., 0])),
    )
    yield operator(
        "STFT",
        "STFT(a, hop, window)",
        normal(1, None, 1),
        16000,
        hop=128,
        window=lambda: torch.hann_window(512),
    )


def products() -> Iterator[Case]:
    w = weights(1024, 1024)
    yield operator("MatMul", "MatMul(a, w)", ROWS, 64, w=w)
    yield operator(
        "MatMul-batched", "MatMul(a, b)", normal(None, 64, 64, count=2), 32, torch.matmul
    )
    yield operator("Gemm", "Gemm<transB=1>(a, w, bias)", ROWS, 1, w=w, bias=weights(1024))
    yield operator(
        "Einsum",
        'Einsum<equation="bik,bjk->bij">(a, b)',
        normal(None, 64, 64, count=2),
        32,
        lambda x, y: x @ y.mT,
    )
    yield operator(
        "MatMulInteger",
        "MatMulInteger(a, w)",
        lambda n: [integers(torch.uint8, n, 1024)()],
        64,
        tolerance=0,
        w=integers(torch.int8, 1024, 1024),
    )
    yield operator(
        "MatMulNBits",
        "com.microsoft.MatMulNBits<K=1024, N=4096, bits=4, block_size=32>(a, w, scales)",
        ROWS,
        1,
        w=lambda: torch.randint(256, (4096, 32, 16), dtype=torch.uint8),
        scales=weights(4096, 32),
    )
    yield operator(
        "DynamicQuantizeLinear",
        "y, scale, zero = DynamicQuantizeLinear(a)",
        ROWS,
        256,
        tolerance=1e-3,
    )


def at_two_sizes(family: Iterator[Case], device: str) -> Iterator[Case]:
    for case in family:
        (size,) = case.shape
        yield from replace(case, peers=FILE_PEERS[device]).at((size,), (10 * size,))


def cases(device: str) -> Iterator[Case]:
    for family in windows, resampling, algorithms, products, moves, reductions, elementwise:
        yield from at_two_sizes(family(), device)
