"""Training through attention, fused or written out, with no matrix of scores in memory."""

import math

import pytest
import torch
import torch.nn.functional as F
from pytorch_support import assert_same_gradients, compiled, count_traces
from torch.utils.checkpoint import checkpoint

import braze


def causal(q, k, v, bias):
    hidden = torch.ones(q.shape[2], k.shape[2], dtype=torch.bool, device=q.device).triu(1)
    return (q @ k.mT * q.shape[-1] ** -0.5).masked_fill(hidden, -math.inf).softmax(-1) @ v


def capped(q, k, v, bias):
    scores = 5 * torch.tanh(torch.einsum("bhid,bhjd->bhij", q, k) / 5) + bias
    return torch.einsum("bhij,bhjd->bhid", scores.softmax(-1, dtype=torch.float32).to(v.dtype), v)


def checkpointed(*tensors):
    return checkpoint(causal, *tensors, use_reentrant=False)


def operands(length, size=8, dtype=torch.float32):
    """The second sequence is all padding, so its queries share their attention equally."""
    bias = torch.zeros(2, 1, 1, length, dtype=dtype)
    bias[0, ..., -3:] = bias[1] = -1e30
    tensors = [torch.randn(2, 3, length, size, dtype=dtype, requires_grad=True) for _ in range(3)]
    return *tensors, bias


@pytest.fixture
def workspace_limit():
    before, limited = braze.options(), braze.options()
    limited.workspace_limit = 1 << 19
    braze.set_options(limited)
    yield limited.workspace_limit
    braze.set_options(before)


def saved_bytes(function, *arguments):
    """Also runs the backward pass."""
    sizes = []

    def note(x):
        sizes.append(x.nbytes)
        return x

    with torch.autograd.graph.saved_tensors_hooks(note, lambda x: x):
        result = function(*arguments)
    result.backward(torch.ones_like(result))
    return sum(sizes)


@pytest.mark.parametrize("function", [causal, capped, checkpointed])
def test_attention_that_is_written_out_trains_without_its_scores(
    on_device, workspace_limit, function
):
    assert_same_gradients(function, *operands(19), rtol=1e-4, atol=1e-4)
    # One head's scores alone would be 1 MB, and a mask 256 KB.
    assert saved_bytes(compiled(function), *operands(512)) < workspace_limit * 7 // 8


def test_fused_attention_trains_without_its_scores_though_each_length_is_marked(
    on_device, workspace_limit
):
    *tensors, _ = operands(512)
    for each in tensors:
        torch._dynamo.mark_dynamic(each, 2)
    attend = compiled(lambda *qkv: F.scaled_dot_product_attention(*qkv), dynamic=None)
    assert saved_bytes(attend, *tensors) < workspace_limit


def test_only_the_size_of_a_head_is_fixed_and_only_unless_it_is_marked(workspace_limit):
    attend = compiled(causal)
    with count_traces() as traces, torch.no_grad():
        for length in 19, 600:
            tensors = operands(length)
            torch.testing.assert_close(attend(*tensors), causal(*tensors))
    assert traces() == 1

    tensors = operands(19, size=12)
    torch._dynamo.mark_dynamic(tensors[2], 3)
    assert_same_gradients(capped, *tensors, rtol=1e-4, atol=1e-4)


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        return gradient * -2


def test_a_bias_or_probabilities_that_need_the_scores_get_them(on_device):
    def with_probabilities(q, k, v, bias):
        probabilities = (q @ k.mT).softmax(-1)
        return probabilities @ v, probabilities

    def squared(q, k, v, bias):
        return (q @ k.mT).softmax(-1).square() @ v

    def reversed_gradient(q, k, v, bias):
        return Reversed.apply((q @ k.mT).softmax(-1)) @ v

    *tensors, _ = operands(11)
    bias = torch.randn(3, 11, 11, requires_grad=True)
    for function in capped, with_probabilities, squared, reversed_gradient:
        assert_same_gradients(function, *tensors, bias, dynamic=False, rtol=1e-4, atol=1e-4)


def dropped(q, k, v):
    return F.dropout((q @ k.mT / 8).softmax(-1), 0.25) @ v


def fused(q, k, v):
    # Eager's kernel for the CPU refuses dropout, so PyTorch would write it out.
    if q.is_cpu:
        return torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(q, k, v, 0.25)[0]
    return F.scaled_dot_product_attention(q, k, v, dropout_p=0.25)


@pytest.mark.parametrize("function", [dropped, fused])
def test_both_directions_drop_the_same_random_probabilities(on_device, function):
    q, k, v, _ = operands(64, size=64)
    attend = compiled(function, dynamic=False)

    def seeded(seed, values):
        torch.manual_seed(seed)
        return attend(q, k, values)

    identity = torch.eye(64).repeat(2, 3, 1, 1).requires_grad_()
    kept = seeded(0, identity) != 0
    neighbours = [kept.roll(1, axis) for axis in range(4)] + [seeded(1, identity) != 0]
    # Five standard deviations.
    assert abs(kept.float().mean() - 0.75) < 0.014
    assert all(abs((kept & other).float().mean() - 0.75**2) < 0.025 for other in neighbours)

    results = seeded(0, v), ((q @ k.mT / 8).softmax(-1) * kept / 0.75) @ v
    weights = torch.randn_like(v)
    ours, theirs = ((y, *torch.autograd.grad(y, (q, k, v), weights)) for y in results)
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("size", "chance"), [(64, 1e-9), (256, 0.0)])
def test_masked_attention_in_16_bits_trains_on_brazes_kernels(cuda, size, chance):
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("other GPUs keep PyTorch's kernels")

    def attend(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, mask, dropout_p=chance)

    # Enough scores for a survey of the mask, which pads each sequence differently.
    lengths = torch.arange(200, 520, 20, device="cuda")[:, None, None, None]
    mask = (torch.arange(512, device="cuda") < lengths).expand(-1, 1, 512, -1).contiguous()
    *tensors, gradient = torch.randn(4, 16, 4, 512, size, device="cuda").half()

    def gradients(function, dtype):
        leaves = [x.to(dtype, copy=True).requires_grad_() for x in tensors]
        return torch.autograd.grad(function(*leaves), leaves, gradient.to(dtype))

    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        ours = gradients(compiled(attend, fallback=True, dynamic=False), torch.float16)
    assert "attention_gradient" in [event.name for event in profile.events()]
    theirs = gradients(attend, torch.float32)
    torch.testing.assert_close(ours, theirs, rtol=0, atol=4e-3, check_dtype=False)
