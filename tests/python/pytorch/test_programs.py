"""How a graph becomes programs: weights, modes, control flow and memory."""

import copy

import pytest
import torch
from pytorch_support import assert_same_gradients, compiled
from torch import nn

import braze
from braze._torch import memory, modes

pytestmark = pytest.mark.short


def small_network():
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(32, 5)
    model = nn.Sequential(*layers)
    model(torch.randn(4, 3, 4, 4))
    return model.half().eval() if torch.get_default_device().type == "cuda" else model.eval()


@torch.no_grad()
def test_every_change_of_a_weight_takes_effect(on_device):
    model, other = small_network(), small_network()
    ours, x = compiled(model), torch.randn(2, 3, 4, 4).to(model[0].weight)
    changes = [
        lambda: [weight.data.mul_(2) for weight in model.parameters()],
        lambda: model.load_state_dict(other.state_dict()),
        lambda: setattr(model[0].weight, "data", -model[0].weight.data),
    ]
    for change in changes:
        for _ in range(4):
            ours(x)
        change()
        torch.testing.assert_close(ours(x), model(x), rtol=0.01, atol=0.01)


@torch.no_grad()
def test_frozen_weights_are_each_modules_own_as_they_were_at_its_first_call(on_device):
    for model in small_network(), small_network():
        ours = torch.compile(model, backend="braze", options={"freeze": True})
        x, original = torch.randn(2, 3, 4, 4).to(model[0].weight), copy.deepcopy(model)
        ours(x)
        for weight in model.state_dict().values():
            weight.data.zero_()
        torch.testing.assert_close(ours(x), original(x), rtol=0.01, atol=0.01)


def test_a_mode_sets_the_options_of_its_own_programs_only(on_device, monkeypatch):
    def function(x):
        return (x @ x) @ x

    monkeypatch.setitem(modes.MODES, "reduce-overhead", {"workspace_limit": 1})
    monkeypatch.delattr(modes._core, "set_options")
    x = torch.randn(8, 8)
    with pytest.raises(braze.Error, match="the limit is 1"):
        torch.compile(function, backend="braze", mode="reduce-overhead")(x)
    torch.testing.assert_close(compiled(function)(x), function(x))


@pytest.mark.parametrize("mode", ["reduce-overhead", "max-autotune"])
def test_no_call_overwrites_the_result_of_an_earlier_one(on_device, mode):
    def function(x):
        return (x.softmax(0) @ x).softmax(1)

    ours, inputs = torch.compile(function, backend="braze", mode=mode), torch.randn(6, 8, 8)
    torch.testing.assert_close([ours(x) for x in inputs], [function(x) for x in inputs])


def test_both_branches_of_a_cond_and_their_gradients_are_compiled(on_device):
    def function(x):
        return torch.cond(x.sum() > 0, lambda x: x.sin() * 2, lambda x: x.softmax(0), (x + 1,)) + x

    for sign in (1, -1):
        assert_same_gradients(function, (sign * torch.rand(5, 3)).requires_grad_())


def test_a_while_loop_is_compiled(on_device):
    def function(x):
        return torch.while_loop(lambda x: x.sum() < 100, lambda x: (x * 2 + 1,), (x,))[0]

    ours = compiled(function)
    for x in torch.rand(5), torch.rand(7) + 100:
        torch.testing.assert_close(ours(x), function(x))


def test_gradients_that_pytorch_computes_do_not_end_a_program(on_device):
    model = nn.Sequential(*(nn.Conv2d(4, 4, 3, padding=1, bias=False) for _ in range(4)))

    def function(x):
        with torch.autocast(x.device.type, torch.bfloat16):
            return model(x)

    x = torch.randn(2, 4, 6, 6)
    assert braze.explain(function, x).programs == 1 + 2
    ours, eagers = (
        torch.autograd.grad(f(x).sum(), list(model.parameters()))
        for f in (compiled(function, fallback=True, dynamic=False), function)
    )
    torch.testing.assert_close(ours, eagers, rtol=0.05, atol=0.05)


def test_a_large_backward_graph_lets_go_of_activations_between_programs(on_device, monkeypatch):
    monkeypatch.setattr(memory, "_LEAST_BYTES", 0)
    model = nn.Sequential(*(layer for _ in range(3) for layer in (nn.Linear(16, 16), nn.GELU())))
    x = torch.randn(16, 16, requires_grad=True)
    assert braze.explain(model, x).programs > 1 + 1
    assert_same_gradients(model, x)
