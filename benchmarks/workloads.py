"""Programs that are bound by memory, each written for PyTorch and in NumPy's style.

The first argument of the second form is the module of array functions: Braze's, or JAX's.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import braze

Shape = tuple[int, ...]
Array = Any

EPSILON = 1e-5
GROUPS = 32
BETA1, BETA2, RATE = 0.9, 0.999, 1e-3


@dataclass(frozen=True)
class Workload:
    name: str
    shapes: Sequence[Shape]
    # Takes the sizes of a shape, and makes random tensors on PyTorch's default device.
    inputs: Callable[..., Sequence[Tensor]]
    pytorch: Callable[..., Any]
    arrays: Callable[..., Any]

    def jit(self) -> Callable[..., Any]:
        return braze.jit(functools.partial(self.arrays, braze))


def normal(*shape: int) -> Tensor:
    return torch.randn(shape, dtype=torch.bfloat16)


def rows(count: int, width: int, *, vectors: int = 0) -> list[Tensor]:
    return [normal(count, width), *(normal(width) for _ in range(vectors))]


def widened(function: Callable[..., Any]) -> Callable[..., Any]:
    """Computes in f32, and rounds the results to the type of the first array."""

    @functools.wraps(function)
    def wrapper(xp: Any, *arrays: Array) -> Any:
        results = function(xp, *(array.astype(xp.f32) for array in arrays))
        if isinstance(results, tuple):
            return tuple(result.astype(arrays[0].dtype) for result in results)
        return results.astype(arrays[0].dtype)

    return wrapper


def at_least_f32(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def standardize(xp: Any, x: Array, axes: int | Shape) -> Array:
    centred = x - xp.mean(x, axes, keepdims=True)
    return centred * xp.rsqrt(xp.mean(centred * centred, axes, keepdims=True) + EPSILON)


def halves(x: Array) -> tuple[Array, Array]:
    half = x.shape[-1] // 2
    return x[..., :half], x[..., half : 2 * half]


def swiglu(xp: Any, x: Array) -> Array:
    gate, up = halves(x)
    return xp.silu(gate) * up


def rope(xp: Any, x: Array, cos: Array, sin: Array) -> Array:
    half = x.shape[-1] // 2
    return x * cos + xp.concatenate([-x[..., half:], x[..., :half]], -1) * sin


def adam(xp: Any, weight: Array, gradient: Array, first: Array, second: Array) -> Any:
    first = BETA1 * first + (1 - BETA1) * gradient
    second = BETA2 * second + (1 - BETA2) * gradient * gradient
    return weight - RATE * first / (xp.sqrt(second) + 1e-8), first, second


def add_layernorm(xp: Any, x: Array, residual: Array, weight: Array, bias: Array) -> Any:
    h = x + residual
    return h, standardize(xp, h, -1) * weight + bias


def pytorch_add_layernorm(x: Tensor, residual: Tensor, weight: Tensor, bias: Tensor) -> Any:
    h = x + residual
    return h, F.layer_norm(h, h.shape[-1:], weight, bias, EPSILON)


def cross_entropy(xp: Any, logits: Array, targets: Array) -> Array:
    wide = logits.astype(xp.f32)
    peak = xp.max(wide, -1, keepdims=True)
    total = xp.sum(xp.exp(wide - peak), -1, keepdims=True)
    return (xp.log(total) + peak - xp.take_along_axis(wide, targets[:, None], 1)).reshape(-1)


def layernorm_bwd_inputs(count: int, width: int) -> list[Tensor]:
    x = normal(count, width)
    variance, mean = torch.var_mean(x.float(), -1, correction=0, keepdim=True)
    return [normal(count, width), x, normal(width), mean, torch.rsqrt(variance + EPSILON)]


def layernorm_bwd(xp: Any, dy: Array, x: Array, weight: Array, mean: Array, rstd: Array) -> Any:
    unit, scaled = (x - mean) * rstd, dy * weight
    along = xp.mean(scaled * unit, -1, keepdims=True)
    dx = (scaled - xp.mean(scaled, -1, keepdims=True) - unit * along) * rstd
    return dx, xp.sum(dy * unit, 0), xp.sum(dy, 0)


def pytorch_layernorm_bwd(dy: Tensor, x: Tensor, weight: Tensor, mean: Tensor, rstd: Tensor) -> Any:
    if x.is_cpu and weight.dtype != mean.dtype:
        weight = weight.float()  # There, the statistics have the type of the weight.
    dx, dweight, dbias = torch.ops.aten.native_layer_norm_backward(
        dy, x, x.shape[-1:], mean, rstd, weight, weight, [True, True, True]
    )
    return dx, dweight.to(x.dtype), dbias.to(x.dtype)


def groupnorm_silu(xp: Any, x: Array, weight: Array, bias: Array) -> Array:
    batch, channels, height, width = x.shape
    grouped = (GROUPS, channels // GROUPS, 1)
    unit = standardize(xp, x.reshape(batch, *grouped[:2], height * width), (2, 3))
    return xp.silu(unit * weight.reshape(grouped) + bias.reshape(grouped)).reshape(x.shape)


def pytorch_batchnorm_relu(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    y = F.batch_norm(x.permute(0, 3, 1, 2), None, None, weight, bias, training=True, eps=EPSILON)
    return F.relu(y).permute(0, 2, 3, 1)


WORKLOADS = [
    Workload(
        "relu",
        [(64, 64, 112, 112), (1, 64, 112, 112)],
        lambda *shape: [torch.randn(shape)],
        lambda x: torch.relu(x),
        lambda xp, x: xp.maximum(x, 0),
    ),
    Workload(
        "bias_gelu",
        [(16384, 4096), (12345, 3071), (128, 3072)],
        functools.partial(rows, vectors=1),
        lambda x, bias: F.gelu(x + bias),
        widened(lambda xp, x, bias: xp.gelu(x + bias)),
    ),
    Workload(
        "swiglu",
        [(8192, 28672), (4099, 11002), (16, 28672)],
        rows,
        lambda x: swiglu(F, x),
        widened(swiglu),
    ),
    Workload(
        "rope",
        [(8, 4096, 32, 128), (7, 1237, 28, 80), (4, 16, 32, 128)],
        lambda *shape: [normal(*shape), *(normal(shape[1], 1, shape[3]) for _ in range(2))],
        lambda x, cos, sin: rope(torch, x, cos, sin),
        widened(rope),
    ),
    Workload(
        "adam",
        [(50_000_000,), (1_000_003,)],
        lambda count: [*(torch.randn(count) for _ in range(3)), torch.rand(count)],
        lambda weight, gradient, first, second: adam(torch, weight, gradient, first, second),
        adam,
    ),
    Workload(
        "transpose_add",
        [(8192, 8192), (10007, 5003), (512, 768)],
        lambda m, n: [normal(m, n), normal(n, m)],
        lambda x, y: (x + y.T).contiguous(),
        lambda xp, x, y: x + y.T,
    ),
    Workload(
        "add_layernorm",
        [(32768, 4096), (50021, 1001), (128, 768)],
        lambda m, n: [normal(m, n), *rows(m, n, vectors=2)],
        pytorch_add_layernorm,
        widened(add_layernorm),
    ),
    Workload(
        "rmsnorm",
        [(32768, 4096), (1048576, 128), (2048, 65536), (16, 4096)],
        functools.partial(rows, vectors=1),
        lambda x, weight: F.rms_norm(x, x.shape[-1:], weight, EPSILON),
        widened(lambda xp, x, w: x * xp.rsqrt(xp.mean(x * x, -1, keepdims=True) + EPSILON) * w),
    ),
    Workload(
        "softmax",
        [(131072, 1024), (605184, 197), (4096, 32768), (1024, 131072), (8, 128256)],
        rows,
        lambda x: torch.softmax(x, -1),
        widened(lambda xp, x: xp.softmax(x, -1)),
    ),
    Workload(
        "cross_entropy",
        [(4096, 128256), (8192, 50257), (32, 50257)],
        lambda m, n: [normal(m, n), torch.randint(n, (m,))],
        lambda logits, targets: F.cross_entropy(at_least_f32(logits), targets, reduction="none"),
        cross_entropy,
    ),
    Workload(
        "layernorm_bwd",
        [(32768, 4096), (50021, 1001), (512, 768)],
        layernorm_bwd_inputs,
        pytorch_layernorm_bwd,
        widened(layernorm_bwd),
    ),
    Workload(
        "column_sum",
        [(32768, 4096), (2000003, 50), (512, 768)],
        rows,
        lambda x: x.sum(0),
        widened(lambda xp, x: xp.sum(x, 0)),
    ),
    Workload(
        "groupnorm_silu",
        [(32, 320, 64, 64), (2, 128, 512, 512), (2, 1280, 16, 16)],
        lambda *shape: [normal(*shape), normal(shape[1]), normal(shape[1])],
        lambda x, weight, bias: F.silu(F.group_norm(x, GROUPS, weight, bias, EPSILON)),
        widened(groupnorm_silu),
    ),
    Workload(
        "batchnorm_relu",
        [(128, 56, 56, 256), (64, 37, 37, 72)],
        lambda *shape: [normal(*shape), normal(shape[3]), normal(shape[3])],
        pytorch_batchnorm_relu,
        widened(lambda xp, x, w, bias: xp.maximum(standardize(xp, x, (0, 1, 2)) * w + bias, 0)),
    ),
]


def l1_normalize(xp: Any, x: Array) -> Array:
    return xp.clip(x / xp.clip(xp.sum(abs(x), -1, keepdims=True), 1e-6, None), -1e-3, 1e-3)


def cosine_similarity(xp: Any, x: Array, y: Array) -> Array:
    return xp.sum(x * y, -1) * xp.rsqrt(xp.sum(x * x, -1) * xp.sum(y * y, -1))


def gated_blend(xp: Any, gate: Array, x: Array, y: Array, scale: Array) -> Array:
    share = xp.sigmoid(gate)
    return (share * xp.tanh(x) + (1 - share) * y) * scale


# Programs that no rule of the compiler was tuned on.
UNTUNED = [
    Workload(
        "l1_normalize",
        [(40000, 3000)],
        rows,
        lambda x: F.normalize(x, 1, -1, 1e-6).clamp(-1e-3, 1e-3),
        widened(l1_normalize),
    ),
    Workload(
        "cosine_similarity",
        [(65536, 1536)],
        lambda m, n: [normal(m, n), normal(m, n)],
        lambda x, y: F.cosine_similarity(x, y, -1),
        widened(cosine_similarity),
    ),
    Workload(
        "gated_blend",
        [(20000, 2500)],
        lambda m, n: [normal(m, n), normal(m, n), normal(m, n), normal(m, 1)],
        lambda gate, x, y, scale: gated_blend(torch, gate, x, y, scale),
        widened(gated_blend),
    ),
]

# Measured at many widths, and at no shapes of their own.
SWEPT = [
    next(workload for workload in WORKLOADS if workload.name == "softmax"),
    Workload(
        "layer_norm",
        [],
        functools.partial(rows, vectors=2),
        lambda x, weight, bias: F.layer_norm(x, x.shape[-1:], weight, bias, EPSILON),
        widened(lambda xp, x, weight, bias: standardize(xp, x, -1) * weight + bias),
    ),
    Workload("row_sum", [], rows, lambda x: x.sum(-1), widened(lambda xp, x: xp.sum(x, -1))),
]
