"""Programs that memory bounds, written after the code of models, of vision and of science.

A third of them is held out, by a hash of the name: no rule of the compiler is tuned on those.
"""

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor

from workloads import Shape, at_least_f32

Function = TypeVar("Function", bound=Callable[..., Any])
Inputs = Callable[..., list[Tensor]]

f16, bf16, f32, f64 = torch.float16, torch.bfloat16, torch.float32, torch.float64
# They were measured before any was held out.
KNOWN = {"distances", "upsample", "max_pool", "stencil", "fp8_rows", "top_k", "argmax"}


@dataclass(frozen=True)
class Program:
    function: Callable[..., Any]
    # What the floats among its inputs are converted to.
    dtype: torch.dtype
    # The sizes that are symbolic. `inputs` takes them, and makes tensors on the default device.
    shape: Shape
    inputs: Inputs

    @property
    def name(self) -> str:
        return self.function.__name__

    @property
    def is_held_out(self) -> bool:
        digest = hashlib.sha256(self.name.encode()).hexdigest()
        return self.name not in KNOWN and int(digest, 16) % 3 == 0


PROGRAMS: list[Program] = []


def one(*shape: int) -> list[Tensor]:
    return [torch.randn(shape)]


def two(*shape: int) -> list[Tensor]:
    return one(*shape) + one(*shape)


def positive(*shape: int) -> list[Tensor]:
    return [0.1 + torch.rand(shape)]


def octets(*shape: int) -> list[Tensor]:
    return [torch.randint(256, shape, dtype=torch.uint8)]


def channels_last(*shape: int) -> list[Tensor]:
    return [torch.randn(shape).contiguous(memory_format=torch.channels_last)]


def with_vectors(count: int, axis: int = -1, first: Inputs = one) -> Inputs:
    return lambda *shape: first(*shape) + [torch.randn(shape[axis]) for _ in range(count)]


def program(
    dtype: torch.dtype, shape: Shape, inputs: Inputs = one
) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        PROGRAMS.append(Program(function, dtype, shape, inputs))
        return function

    return register


# Language models


@program(f32, (256, 128256))
def top_k(x: Tensor) -> Tensor:
    return x.topk(50).values


@program(f16, (1024, 151936))
def argmax(x: Tensor) -> Tensor:
    return x.argmax(-1)


@program(bf16, (2048, 32000), two)
def kl_divergence(x: Tensor, y: Tensor) -> Tensor:
    p, q = at_least_f32(x).log_softmax(-1), at_least_f32(y).log_softmax(-1)
    return (p.exp() * (p - q)).sum(-1)


@program(bf16, (2000, 50257))
def entropy(x: Tensor) -> Tensor:
    logs = at_least_f32(x).log_softmax(-1)
    return -(logs.exp() * logs).sum(-1)


@program(f16, (512, 384, 768), lambda *shape: [*one(*shape), torch.rand(shape[:2]) < 0.8])
def masked_mean(x: Tensor, mask: Tensor) -> Tensor:
    return (x * mask[..., None]).sum(1) / mask.sum(1, keepdim=True).clamp(min=1)


@program(f16, (16384, 50000), lambda n, rows: [torch.randint(rows, (n, 8)), *one(rows, 768)])
def embedding_sum(ids: Tensor, table: Tensor) -> Tensor:
    return F.embedding(ids, table).sum(1)


@program(bf16, (8, 2048), lambda b, n: one(b, n, 32, 128) + two(n, 1, 64))
def interleaved_rope(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    even, odd = x[..., ::2], x[..., 1::2]
    return torch.stack([even * cos - odd * sin, even * sin + odd * cos], -1).flatten(-2)


@program(bf16, (16, 2000), lambda b, n: one(b, n, 8, 128))
def repeat_heads(x: Tensor) -> Tensor:
    return x.transpose(1, 2).repeat_interleave(4, 1)


@program(f16, (96, 1000), lambda heads, n: one(heads, n, n))
def causal_softmax(x: Tensor) -> Tensor:
    places = torch.arange(x.shape[-1], device=x.device)
    return (x * 0.125).masked_fill(places > places[:, None], -math.inf).softmax(-1)


@program(f16, (32, 2047), lambda heads, n: one(heads, n, n) + positive(heads, 1, 1))
def alibi(x: Tensor, slopes: Tensor) -> Tensor:
    places = torch.arange(x.shape[-1], device=x.device)
    return x - slopes * (places - places[:, None]).abs()


@program(f32, (4_000_000,), lambda n: one(n, 8))
def route_to_experts(x: Tensor) -> tuple[Tensor, Tensor]:
    best = x.softmax(-1).max(-1)
    return best.values, best.indices


@program(bf16, (16384, 4096), lambda n, width: one(n, 2, width) + positive(n, 2))
def combine_experts(x: Tensor, weights: Tensor) -> Tensor:
    return (x * weights[..., None]).sum(1)


@program(bf16, (16384,), lambda n: one(n, 6144) + one(128))
def norm_of_heads(x: Tensor, weight: Tensor) -> Tensor:
    heads = x.view(-1, 48, 128).transpose(0, 1)
    return F.rms_norm(heads, (128,), weight, 1e-6).contiguous()


@program(f32, (8192, 3001), lambda *shape: [(torch.rand(shape) < 0.9).long()])
def position_ids(mask: Tensor) -> Tensor:
    return (mask.cumsum(-1) - 1).masked_fill(mask == 0, 1)


@program(f32, (100_000,), lambda n: [torch.randint(1000, (n,))])
def smoothed_labels(labels: Tensor) -> Tensor:
    classes = torch.arange(1000, device=labels.device)
    return torch.where(labels[:, None] == classes, 0.9, 1e-4)


# Quantisation


def scaled_rows(x: Tensor, largest: float) -> tuple[Tensor, Tensor]:
    wide = at_least_f32(x)
    scale = wide.abs().amax(-1, keepdim=True) / largest
    return wide / scale, scale


@program(bf16, (20000, 5120))
def fp8_rows(x: Tensor) -> tuple[Tensor, Tensor]:
    y, scale = scaled_rows(x, 448)
    return y.to(torch.float8_e4m3fn), scale


@program(f16, (20000, 4096))
def int8_rows(x: Tensor) -> tuple[Tensor, Tensor]:
    y, scale = scaled_rows(x, 127)
    return y.round().to(torch.int8), scale


@program(f16, (24000,), lambda n: one(n, 4096))
def int8_blocks(x: Tensor) -> tuple[Tensor, Tensor]:
    return int8_rows(x.view(-1, 32))


@program(f16, (4_000_000,), lambda n: octets(n, 16) + one(n, 1))
def unpack_nibbles(packed: Tensor, scales: Tensor) -> Tensor:
    nibbles = torch.stack([packed & 15, packed >> 4], -1).flatten(-2)
    return (nibbles.to(scales.dtype) - 8) * scales


@program(f32, (28672,), lambda n: octets(n, 8192))
def pack_nibbles(codes: Tensor) -> Tensor:
    return codes[:, ::2] & 15 | codes[:, 1::2] << 4


@program(bf16, (14336, 8192), lambda m, n: octets(m, n) + one(m, 1))
def dequantize(codes: Tensor, scales: Tensor) -> Tensor:
    return (codes.to(scales.dtype) - 128) * scales


@program(f16, (150_000_001,))
def observe_range(x: Tensor) -> tuple[Tensor, Tensor]:
    return x.min(), x.max()


# Training


@program(f32, (100_000_007,))
def total_norm(x: Tensor) -> Tensor:
    return x.square().sum().sqrt()


@program(f32, (100_000, 768))
def column_variance(x: Tensor) -> tuple[Tensor, Tensor]:
    return torch.var_mean(x, 0)


@program(bf16, (4096, 16384), with_vectors(1, first=two))
def wide_rms_norm_backward(dy: Tensor, x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    wide, gradient = at_least_f32(x), at_least_f32(dy)
    scale = torch.rsqrt(wide.square().mean(-1, keepdim=True) + 1e-6)
    unit, scaled = wide * scale, gradient * weight
    dx = (scaled - unit * (scaled * unit).mean(-1, keepdim=True)) * scale
    return dx.to(x.dtype), (gradient * unit).sum(0).to(x.dtype)


@program(bf16, (100_000, 577), two)
def softmax_backward(dy: Tensor, y: Tensor) -> Tensor:
    return y * (dy - (dy * y).sum(-1, keepdim=True))


@program(bf16, (20000, 3072), two)
def gelu_and_bias_backward(dy: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    dx = torch.ops.aten.gelu_backward(dy, x)
    return dx, dx.sum(0)


@program(bf16, (24, 5_000_000))
def mean_of_replicas(x: Tensor) -> Tensor:
    return x.mean(0)


@program(f32, (40_000_001,), two)
def moving_average(average: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    new = average.lerp(weight, 0.001)
    return new, new.to(bf16)


@program(f32, (3, 20_000_003))
def long_softmax(x: Tensor) -> Tensor:
    return x.softmax(-1)


@program(
    f32,
    (400_000, 50000),
    lambda n, rows: [*one(rows, 128), torch.randint(rows, (n,)), *one(n, 128)],
)
def index_add(x: Tensor, index: Tensor, updates: Tensor) -> Tensor:
    return x.index_add(0, index, updates)


# Images


@program(f16, (16, 64, 128, 192))
def upsample(x: Tensor) -> Tensor:
    return F.interpolate(x, scale_factor=2, mode="bilinear")


@program(f16, (16, 128, 100, 100))
def nearest_upsample(x: Tensor) -> Tensor:
    return F.interpolate(x, scale_factor=2)


@program(f16, (128, 64, 112, 112), channels_last)
def max_pool(x: Tensor) -> Tensor:
    return F.max_pool2d(x, 3, 2, 1)


@program(f16, (64, 128, 112, 112))
def average_pool(x: Tensor) -> Tensor:
    return F.avg_pool2d(x, 2)


@program(f16, (1024, 2048), lambda n, channels: one(n, channels, 7, 7))
def global_pool(x: Tensor) -> Tensor:
    return x.mean((2, 3))


@program(f16, (32, 21, 256, 256))
def channel_softmax(x: Tensor) -> Tensor:
    return x.softmax(1)


@program(f16, (8, 150, 320, 320))
def segmentation_labels(x: Tensor) -> Tensor:
    return x.argmax(1)


@program(f16, (128, 192, 56, 56), with_vectors(2, axis=1))
def channel_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    centred = x - x.mean(1, keepdim=True)
    unit = centred * torch.rsqrt(centred.square().mean(1, keepdim=True) + 1e-6)
    return weight[:, None, None] * unit + bias[:, None, None]


@program(f32, (16, 64, 255, 255))
def instance_norm(x: Tensor) -> Tensor:
    return F.instance_norm(x).relu()


@program(f16, (256, 672), lambda n, c: one(n, c, 19, 19) + one(n, c, 1, 1))
def excite(x: Tensor, gate: Tensor) -> Tensor:
    return x * gate.sigmoid()


@program(f16, (16, 256, 128, 128))
def pixel_shuffle(x: Tensor) -> Tensor:
    return F.pixel_shuffle(x, 2)


@program(f16, (64,), lambda n: one(n, 3, 640, 640))
def space_to_depth(x: Tensor) -> Tensor:
    return torch.cat([x[..., i::2, j::2] for j in (0, 1) for i in (0, 1)], 1)


@program(f16, (512,), lambda n: channels_last(n, 232, 28, 28))
def channel_shuffle(x: Tensor) -> Tensor:
    return F.channel_shuffle(x, 2)


@program(bf16, (512,), lambda n: one(n, 3, 224, 224))
def patches(x: Tensor) -> Tensor:
    return x.view(-1, 3, 14, 16, 14, 16).permute(0, 2, 4, 3, 5, 1).reshape(-1, 196, 768)


@program(f16, (32, 64, 200, 200))
def reflect_pad(x: Tensor) -> Tensor:
    return F.pad(x, [3] * 4, "reflect")


@program(f32, (256, 3, 299, 299))
def crop_and_mirror(x: Tensor) -> Tensor:
    return x[..., 21:-22, 21:-22].flip(-1)


@program(f16, (64, 96, 96, 96), two)
def concat_relu(x: Tensor, y: Tensor) -> Tensor:
    return torch.cat([x, y], 1).relu()


@program(f16, (256,), lambda n: one(n, 56, 56, 96))
def shifted_windows(x: Tensor) -> Tensor:
    batch, height, width, channels = x.shape
    tiles = x.roll((-3, -3), (1, 2)).view(batch, height // 7, 7, width // 7, 7, channels)
    return tiles.transpose(2, 3).reshape(-1, 49, channels)


@program(f16, (512,), lambda n: octets(n, 224, 224, 3) + positive(3) + positive(3))
def normalize_image(pixels: Tensor, mean: Tensor, deviation: Tensor) -> Tensor:
    return ((pixels.to(mean.dtype) / 255 - mean) / deviation).permute(0, 3, 1, 2).contiguous()


@program(f32, (64,), lambda n: one(n, 3, 512, 512))
def to_pixels(x: Tensor) -> Tensor:
    pixels = ((x / 2 + 0.5).clamp(0, 1) * 255).round().to(torch.uint8)
    return pixels.permute(0, 2, 3, 1).contiguous()


@program(f32, (16,), lambda n: octets(n, 1080, 1920, 3) + positive(3))
def grayscale(pixels: Tensor, weights: Tensor) -> Tensor:
    return (pixels * weights).sum(-1)


@program(f32, (8,), lambda n: positive(n, 1080, 1920, 4) + positive(n, 1080, 1920, 3))
def blend(front: Tensor, back: Tensor) -> Tensor:
    alpha = front[..., 3:]
    return front[..., :3] * alpha + back * (1 - alpha)


@program(f32, (16, 4, 768, 768), lambda *shape: one(*shape) + positive(*shape))
def dice_loss(x: Tensor, truth: Tensor) -> Tensor:
    p, axes = x.sigmoid(), (0, 2, 3)
    return 1 - 2 * (p * truth).sum(axes) / (p.sum(axes) + truth.sum(axes))


@program(f32, (8000, 9000), lambda m, n: positive(m, 4) + positive(n, 4))
def box_overlaps(a: Tensor, b: Tensor) -> Tensor:
    """Each box is its corner and its sides."""
    start = torch.maximum(a[:, None, :2], b[:, :2])
    end = torch.minimum(a[:, None, :2] + a[:, None, 2:], b[:, :2] + b[:, 2:])
    common = (end - start).clamp(min=0).prod(-1)
    return common / (a[:, None, 2:].prod(-1) + b[:, 2:].prod(-1) - common)


@program(f32, (8_000_000,), lambda n: one(n, 4) + positive(n, 4))
def decode_boxes(deltas: Tensor, anchors: Tensor) -> Tensor:
    centre = anchors[:, :2] + deltas[:, :2] * anchors[:, 2:]
    half = anchors[:, 2:] * deltas[:, 2:].exp() / 2
    return torch.cat([centre - half, centre + half], -1)


# Science


@program(f32, (8000, 9000), lambda m, n: one(m, 3) + one(n, 3))
def distances(x: Tensor, y: Tensor) -> Tensor:
    return (x[:, None] - y).square().sum(-1).sqrt()


@program(f32, (8192, 8192))
def stencil(x: Tensor) -> Tensor:
    return x[:-2, 1:-1] + x[2:, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:] - 4 * x[1:-1, 1:-1]


@program(f64, (4001, 8001))
def differences(x: Tensor) -> Tensor:
    return (x[:, 1:] - x[:, :-1]) * 0.5


@program(f32, (4096, 16384))
def cumsum(x: Tensor) -> Tensor:
    return x.cumsum(-1)


@program(f32, (16384, 4096))
def cumsum_columns(x: Tensor) -> Tensor:
    return x.cumsum(0)


@program(f32, (60_000_001,), positive)
def running_total(x: Tensor) -> Tensor:
    return x.cumsum(0)


@program(f32, (300_000, 192), positive)
def transmittance(density: Tensor) -> Tensor:
    passed = torch.exp(-density * 0.05)
    return (1 - passed) * passed.cumprod(-1)


@program(f32, (20_000_000,), lambda n: one(n, 3))
def unit_vectors(x: Tensor) -> Tensor:
    return F.normalize(x, dim=-1)


@program(f32, (12_000_000,), lambda n: two(n, 3))
def cross_product(x: Tensor, y: Tensor) -> Tensor:
    return torch.linalg.cross(x, y)


@program(f32, (6_000_000,), lambda n: one(n, 3, 3) + one(n, 3))
def rotate_points(rotations: Tensor, points: Tensor) -> Tensor:
    return (rotations * points[:, None]).sum(-1)


@program(f32, (16_000_000,), lambda n: two(n, 2))
def complex_product(x: Tensor, y: Tensor) -> Tensor:
    (a, b), (c, d) = x.unbind(-1), y.unbind(-1)
    return torch.stack([a * c - b * d, a * d + b * c], -1)


@program(f32, (8_000_000, 6))
def skinny_transpose(x: Tensor) -> Tensor:
    return x.T.contiguous()


@program(f32, (25_000_000,), lambda n: one(n, 3))
def bounding_box(points: Tensor) -> tuple[Tensor, Tensor]:
    return points.amin(0), points.amax(0)


@program(f32, (9001, 7001), lambda m, n: one(m) + one(n))
def gaussian_kernel(x: Tensor, y: Tensor) -> Tensor:
    return torch.exp(-0.5 * (x[:, None] - y).square())


@program(f32, (7000, 7000))
def upper_triangle(x: Tensor) -> Tensor:
    return x.triu(1)


@program(f64, (10_000_000,), lambda n: two(n) + one(n))
def leapfrog(place: Tensor, speed: Tensor, force: Tensor) -> tuple[Tensor, Tensor]:
    speed = speed + 0.01 * force
    return place + 0.01 * speed, speed


@program(f32, (30_000_000,), lambda n: [torch.randint(2**40, (n,))])
def hash_buckets(keys: Tensor) -> Tensor:
    mixed = (keys ^ keys >> 31) * 0x2545F491
    return (mixed ^ mixed >> 29) & 0xFFFFF


@program(f32, (150_000_000,), lambda n: [torch.rand(n) < 0.5, torch.rand(n) < 0.5])
def mask_overlap(a: Tensor, b: Tensor) -> Tensor:
    return (a & b).sum() / (a | b).sum()
