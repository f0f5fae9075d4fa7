"""Assignments to a part of an input, as to a static KV cache."""

import pytest
import torch
from pytorch_support import assert_same_gradients, assert_same_updates, compiled, count_traces

import braze

# The part of a tensor of shape [3, 4, 500, 16] that is written at step n.
WINDOWS = {
    "slice": lambda n: (slice(None), slice(None), slice(n, n + 2)),
    "select": lambda n: (slice(None), slice(None), n),
    "one layer": lambda n: (1, slice(None), slice(n, n + 1)),
    "from the end": lambda n: (-1, slice(1, None), slice(-n - 2, -n), -3),
    "with a step": lambda n: (..., slice(n, n + 6, 2), slice(None, None, 3)),
    "one element": lambda n: (2, 1, n, 5),
}


def assign(cache, value, n, name):
    cache[WINDOWS[name](n)] = value


def largest_allocation(call):
    with torch.profiler.profile(profile_memory=True) as profile:
        call()
    return max(max(e.cpu_memory_usage, e.device_memory_usage) for e in profile.events())


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize("name", WINDOWS)
def test_an_assignment_needs_no_second_tensor(on_device, name, layout):
    cache = torch.randn(3, 4, 500, 16).contiguous(memory_format=layout)
    expected, ours = cache.clone(), compiled(assign)
    for n in (7, 20):
        value = torch.randn_like(cache[WINDOWS[name](n)])
        ours(cache, value, n, name)
        assign(expected, value, n, name)
        assert torch.equal(cache, expected)
    assert largest_allocation(lambda: ours(cache, value, n, name)) < cache.nbytes / 10


def test_a_cache_is_written_and_read_by_one_program(on_device):
    def step(cache, key, n):
        cache[:, n : n + 1] = key * 2
        return cache[:, : n + 1].sum(1)

    ours, cache = compiled(step), torch.randn(4, 500, 16)
    expected, key = cache.clone(), torch.randn(4, 1, 16)
    with count_traces() as traces:
        for n in (3, 4, 9):
            torch.testing.assert_close(ours(cache, key, n), step(expected, key, n))
    assert traces() == 1 and torch.equal(cache, expected)
    assert largest_allocation(lambda: ours(cache, key, 10)) < cache.nbytes / 10
    assert braze.explain(step, cache, key, 3).programs == 1


@pytest.mark.parametrize(
    "update",
    [
        lambda x, y: x[2:4].fill_(3),
        lambda x, y: x[5:5].copy_(y[:0]),
        lambda x, y: x[:].copy_(y),
        lambda x, y: x[1:100][1:][:, -2].copy_(y[0, 2:]),
        lambda x, y: x[1].copy_(x[0]),
        lambda x, y: (x[:4].copy_(y[:4]), x[2:6].copy_(y[:4])),
        lambda x, y: (old := x.clone(), x[3].copy_(y[0]), old + x),
        lambda x, y: x.copy_(x.slice_scatter(y[:3].slice_scatter(y[5:, :2], 1, 0, 2), 0, 0, 3)),
        lambda x, y: x.view(torch.complex64)[1].copy_(y[0, :4]),
    ],
)
def test_assignments_leave_eagers_values(on_device, update):
    assert_same_updates(update, torch.randn(8, 8), torch.randn(8, 8))


def test_the_gradient_of_a_slice_stays_one_kernel(on_device):
    def function(x):
        return x.sin()[:, 2:5]

    x = torch.randn(6, 9, requires_grad=True)
    assert_same_gradients(function, x)
    y = compiled(function)(x)
    gradient, before = torch.ones_like(y), braze.stats().launches
    y.backward(gradient)
    assert braze.stats().launches - before == 1
