"""Normalisations, convolutions and the other layers, with their gradients."""

import pytest
import torch
import torch.nn.functional as F
from pytorch_support import assert_same_gradients, assert_same_results, compiled, saved_by
from torch import nn

import braze

pytestmark = pytest.mark.short

TOLERANCES = {"rtol": 1e-4, "atol": 1e-4}


@pytest.fixture(autouse=True)
def full_precision():
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


NORMS = {
    "layer": lambda: nn.LayerNorm(10),
    "rms": lambda: nn.RMSNorm(10),
    "group": lambda: nn.GroupNorm(2, 6),
    "batch": lambda: nn.BatchNorm2d(6),
    "stored batch": lambda: nn.BatchNorm2d(6).eval(),
    "log_softmax": lambda: nn.LogSoftmax(1),
}


@pytest.mark.parametrize("name", NORMS)
def test_a_norm_is_computed_again_for_its_activations_gradient(on_device, name):
    model = nn.Sequential(NORMS[name](), nn.SiLU())
    for vector in (*model.parameters(), *(x for x in model.buffers() if x.ndim)):
        vector.data.uniform_(0.5, 2)
    x = torch.randn(3, 6, 7, 10, requires_grad=True)
    assert [y.data_ptr() for y in saved_by(model, x) if y.numel() == x.numel()] == [x.data_ptr()]
    assert_same_gradients(model, x, dynamic=False, **TOLERANCES)


def test_a_relu_after_a_batch_norm_has_its_forward_mask_and_saves_nothing(on_device):
    """With equal elements and no bias, the first channel is exactly at the edge."""
    dtype = torch.bfloat16 if on_device.type == "cuda" else torch.float32
    norm, x = nn.BatchNorm2d(6), torch.randn(3, 6, 8, 10).to(dtype)
    norm.weight.data.uniform_(-2, 2)
    x[:, 0] = 0.75
    x.requires_grad_()

    def pooled(x):
        return F.max_pool2d(norm(x).relu(), 1)

    assert [y.dtype for y in saved_by(pooled, x) if y.numel() == x.numel()] == [dtype, torch.int16]
    y = compiled(pooled, dynamic=False)(x)
    y.sum().backward()
    torch.testing.assert_close(norm.bias.grad, (y > 0).sum((0, 2, 3)).float(), rtol=0, atol=0)


def test_a_layer_norms_gradient_keeps_its_digits_where_the_scale_is_small(on_device):
    x = (1000 * torch.randn(2, 4099)).half().requires_grad_()
    assert_same_gradients(lambda x: F.layer_norm(x, [4099]) * 256, x, rtol=2e-3, atol=1e-3)


CONVOLUTIONS = {
    "strided": (lambda: nn.Conv2d(3, 8, (3, 4), 2, (1, 2)), (2, 3, 11, 9)),
    "pointwise": (lambda: nn.Conv2d(4, 6, 1, 2, bias=False), (2, 4, 7, 8)),
    "depthwise": (lambda: nn.Conv1d(4, 8, 5, padding=3, dilation=2, groups=4), (3, 4, 19)),
    "grouped": (lambda: nn.Conv3d(4, 6, 2, padding=1, groups=2), (2, 4, 3, 4, 5)),
    "transposed": (lambda: nn.ConvTranspose2d(4, 6, 3, 2, 1, 1, groups=2), (2, 4, 5, 6)),
}


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_a_convolution_and_its_gradients_are_compiled(on_device, name):
    make, shape = CONVOLUTIONS[name]
    x = torch.randn(shape, requires_grad=True)
    assert_same_gradients(make(), x, dynamic=name == "strided", **TOLERANCES)


def test_activations_between_convolutions_are_saved_with_their_channels_last(on_device):
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 4, 3)
    model, x = nn.Sequential(*layers), torch.randn(2, 3, 9, 10)
    between = [y for y in saved_by(model, x) if y.shape == (2, 8, 7, 8)]
    assert between and all(y.is_contiguous(memory_format=torch.channels_last) for y in between)
    assert_same_gradients(model, x, fallback=True, dynamic=False, check_stride=True, **TOLERANCES)


def test_convolutions_that_may_use_tf32_are_left_to_pytorch(cuda):
    x, layer = torch.randn(2, 4, 8, 8, device="cuda"), nn.Conv2d(4, 4, 3, device="cuda")
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=True), torch.no_grad():
        assert braze.explain(layer, x).fallbacks == {"aten.convolution.default": 1}


@pytest.mark.parametrize("include_self", [False, True])
def test_scatter_reduce_combines_in_every_way(on_device, include_self):
    def function(x, index, source):
        ways = ["sum", "mean", "prod", "amax", "amin"]
        return [x.scatter_reduce(0, index, source, way, include_self=include_self) for way in ways]

    assert_same_results(function, torch.randn(9, 4), torch.randint(8, (12, 3)), torch.randn(13, 3))


POOLS = {
    "max": lambda x: F.max_pool2d(x.relu(), 3, 2, 1),
    "dilated max": lambda x: F.max_pool2d(x, (2, 3), 1, 1, 2, ceil_mode=True),
    "max in 3d": lambda x: F.max_pool3d(x, 2, ceil_mode=True),
    "average": lambda x: F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, count_include_pad=False),
    "sum": lambda x: F.avg_pool2d(x[0], 2, divisor_override=3),
    "adaptive": lambda x: F.adaptive_avg_pool2d(x, (3, 5)),
}


@pytest.mark.parametrize("name", POOLS)
def test_a_pool_and_its_gradient_are_compiled(on_device, name):
    layout = torch.channels_last if name == "max" else torch.contiguous_format
    x = torch.randn(2, 8, 9, 10).to(memory_format=layout).requires_grad_()
    assert_same_gradients(POOLS[name], x, dynamic=name in ("max", "average"))


def test_a_max_pool_gives_eagers_indices_and_saves_narrow_ones(on_device):
    x = torch.randint(3, (2, 3, 9, 10)).float().log().requires_grad_()
    assert_same_results(lambda x: F.max_pool2d(x, 3, 2, 1, return_indices=True), x.detach())
    assert {y.dtype for y in saved_by(POOLS["max"], x)} <= {torch.float32, torch.int16, torch.bool}


def test_a_cast_to_fp8_rounds_and_overflows_as_in_eager(on_device):
    def function(x):
        return [x.to(dtype).float() for dtype in (torch.float8_e4m3fn, torch.float8_e5m2)]

    x = torch.tensor([0.003, -12.9, 464, 465, -1e5, torch.inf, torch.nan])
    assert_same_results(function, x, rtol=0, atol=0)


def test_rows_are_scaled_to_fp8_and_multiplied(on_device):
    def quantized(x):
        scale = x.abs().amax(1, keepdim=True) / 448
        return (x / scale).to(torch.float8_e4m3fn), scale

    def function(a, b):
        (a, first), (b, second) = quantized(a), quantized(b)
        return torch._scaled_mm(a, b.T, first, second.T, out_dtype=torch.bfloat16)

    a, b = torch.randn(16, 32), torch.randn(48, 32)
    first, second = (x.float() * scale for x, scale in map(quantized, (a, b)))
    torch.testing.assert_close(
        compiled(function, dynamic=False)(a, b), (first @ second.T).bfloat16()
    )


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_resampling_follows_eager(on_device, layout):
    def function(x):
        return [
            F.interpolate(x, scale_factor=2),
            F.interpolate(x, scale_factor=(0.5, 4), mode="nearest-exact"),
            F.interpolate(x, (11, 5)),
            F.interpolate(x, scale_factor=(2.5, 0.7), mode="bilinear"),
            F.interpolate(x, (1, 20), mode="bilinear", align_corners=True),
            F.interpolate(x, (11, 5), mode="bicubic"),
            F.interpolate(x[0], scale_factor=3, mode="linear"),
        ]

    # With fewer channels on CUDA, the strides that PyTorch traces are not those of its own kernel.
    x = torch.randn(2, 16, 7, 9).to(memory_format=layout)
    ours = compiled(function, dynamic=layout == torch.channels_last)
    torch.testing.assert_close(ours(x), function(x), check_stride=True, **TOLERANCES)


def test_sorts_and_their_gradients_are_compiled(on_device):
    def function(x):
        return x.topk(3).values, x.T.topk(2, 0, largest=False).values, x.sort(0, True).values

    assert_same_gradients(function, torch.randn(6, 9, requires_grad=True))
    ties = torch.randint(3, (5, 40)).float().log() * 0
    assert_same_results(lambda x: x.sort(stable=True, descending=True), ties)


def test_resampling_under_a_transform_keeps_its_tangent(on_device):
    def function(x):
        return torch.func.jvp(lambda x: F.interpolate(x, scale_factor=2), (x,), (x.cos(),))

    x = torch.randn(1, 2, 3, 4)
    torch.testing.assert_close(compiled(function, fallback=True, dynamic=False)(x), function(x))


def test_attention_whose_statistics_are_read_keeps_them():
    def function(*tensors):
        result, log_total = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(*tensors)
        return result * log_total.detach()[..., None]

    tensors = [torch.randn(2, 3, 5, 8, requires_grad=True) for _ in range(3)]
    assert_same_gradients(function, *tensors, dynamic=False, **TOLERANCES)


def test_flash_attention_keeps_its_causal_mask_in_the_lower_right(cuda):
    def function(*tensors):
        return torch.ops.aten._scaled_dot_product_flash_attention(*tensors, is_causal=True)[0]

    tensors = [torch.randn(2, 3, length, 64, device="cuda").half() for length in (5, 9, 9)]
    assert_same_results(function, *tensors, fallback=True)


def test_a_transposed_input_does_not_pass_its_layout_through_the_layers(on_device):
    def blocks(x):
        x = x.transpose(1, 2).sin()
        for _ in range(2):
            x = x + F.layer_norm(x, [6]) @ weight
        return F.layer_norm(x, [6])

    x, weight = torch.randn(2, 6, 5, requires_grad=True), torch.randn(6, 6, requires_grad=True)
    sums = [y for y in saved_by(blocks, x) if y.shape == (2, 5, 6)]
    assert sums and all(y.is_contiguous() for y in sums)
    assert_same_gradients(blocks, x, dynamic=False, **TOLERANCES)
    assert_same_results(blocks, x.detach(), check_stride=True, **TOLERANCES)


def test_a_global_pool_with_channels_last_leaves_nothing_to_pytorch(on_device):
    x = torch.randn(2, 4, 3, 5).contiguous(memory_format=torch.channels_last).requires_grad_()
    assert_same_gradients(lambda x: F.adaptive_avg_pool2d(x, 1).flatten(1), x, dynamic=False)
