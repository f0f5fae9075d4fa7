"""torch.compile(backend="braze") on small functions, beside eager PyTorch."""

import os
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from pytorch_support import (
    assert_same_gradients,
    assert_same_results,
    assert_same_updates,
    compiled,
    count_traces,
)
from torch._dynamo.exc import BackendCompilerFailed
from torch.utils import _pytree
from torch.utils.checkpoint import checkpoint

import braze
from braze._torch import Compiler
from support import run_python

pytestmark = pytest.mark.short


def test_importing_braze_imports_no_framework():
    frameworks = "{'torch', 'jax', 'cupy', 'onnx'}"
    script = f"import sys, braze; print({frameworks} & set(sys.modules))"
    assert run_python("-c", script).strip() == "set()"


def test_new_sizes_need_no_trace_and_no_wait(on_device):
    def function(x, w):
        return F.rms_norm(x, x.shape[-1:], w).softmax(-1)

    ours = compiled(function)
    ours(torch.randn(5, 24), torch.randn(24))
    waits = braze.stats().compile_waits
    with count_traces() as traces:
        for rows, width in [(2, 3), (33, 1000), (7, 7), (300, 17)]:
            x, w = torch.randn(rows, width), torch.randn(width)
            torch.testing.assert_close(ours(x, w), function(x, w))
    assert (traces(), braze.stats().compile_waits) == (0, waits)


def test_a_graph_with_matmuls_is_one_program(on_device):
    layers = [
        torch.nn.Linear(8, 16),
        torch.nn.GELU(),
        torch.nn.Linear(16, 8),
        torch.nn.LayerNorm(8),
    ]
    model, x = torch.nn.Sequential(*layers), torch.randn(3, 5, 8)
    explanation = braze.explain(model, x)
    assert (explanation.graphs, explanation.programs, explanation.fallbacks) == (2, 2, {})
    assert_same_gradients(model, x)


LAYOUTS = {
    "contiguous": lambda x: x,
    "channels last": lambda x: x.contiguous(memory_format=torch.channels_last),
    "transposed": lambda x: x.transpose(0, 3),
    "with gaps": lambda x: x[1:, ::2, :, 1:],
    "broadcast": lambda x: x[:, :1].expand(x.shape),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_results_have_eagers_strides(on_device, layout):
    def function(x):
        y = (x * 2).tanh()
        return y, y.sum(1), y.permute(2, 0, 1, 3)[1:], torch.cat([y, y], 1), y.flatten(1)

    assert_same_results(function, LAYOUTS[layout](torch.randn(3, 4, 5, 6)), check_stride=True)


def test_channels_last_costs_no_more_kernels(on_device):
    def launches(x):
        function = compiled(lambda x, w: (x * w[:, None, None]).relu().mean((2, 3)))
        function(x, w)
        before = braze.stats().launches
        function(x, w)
        return braze.stats().launches - before

    x, w = torch.randn(3, 16, 5, 6), torch.randn(16)
    assert launches(LAYOUTS["channels last"](x)) == launches(x) == 1


def test_results_alias_as_in_eager(on_device):
    def function(x):
        y = x + 1
        return x[1:], y, y.t(), x.clone()

    x = torch.randn(3, 4)
    part, y, turned, copy = compiled(function)(x)
    assert (part.data_ptr(), turned.data_ptr()) == (x[1:].data_ptr(), y.data_ptr())
    assert copy.data_ptr() != x.data_ptr() and torch.equal(copy, x)


@pytest.mark.parametrize(
    "update",
    [
        lambda x, y: x.mul_(2).add_(y),
        lambda x, y: x.copy_(x.t() + y),
        lambda x, y: x[1:].sub_(x[:-1].clone()),
        lambda x, y: x.div_(x.abs().sum(0)),
        lambda x, y: (x @ y, x.zero_()),
        lambda x, y: (old := x.clone(), x.copy_(y), y.copy_(old)),
        lambda x, y: (x.add_(1), x.cummax(0).values, y.add_(x.flip(0))),
        lambda x, y: x.index_copy_(0, torch.arange(5, 15, device=x.device), x[:10] + y[:10]),
        lambda x, y: x.copy_(x.cumsum(0) / 64),
        lambda x, y: (x.neg_(), y.mul_(3)),
    ],
)
def test_inputs_are_updated_in_place(on_device, update):
    assert_same_updates(update, torch.randn(70, 70), torch.randn(70, 70))


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("length", [3, 70, 40_000])
def test_a_running_mean_is_updated_once(on_device, axis, length):
    def update(running, x):
        running.lerp_(x.mean(axis), 0.1)
        return x - x.mean(axis, keepdim=True)

    assert_same_updates(
        update, torch.randn(37), torch.randn((37, length) if axis else (length, 37))
    )


def test_an_update_in_place_needs_no_second_tensor(on_device):
    update, x = compiled(lambda x, y: x.mul_(y).add_(1)), torch.randn(1 << 16)
    y = torch.randn_like(x)
    update(x, y)
    with torch.profiler.profile(profile_memory=True) as profile:
        update(x, y)
    used = [max(e.cpu_memory_usage, e.device_memory_usage) for e in profile.events()]
    assert max(used) < x.nbytes


def test_a_tensor_at_the_same_address_is_read_with_its_own_sizes(on_device):
    function, x = compiled(lambda x: x.sum(0)), torch.randn(60)
    for view in x.view(6, 10), x.view(10, 6), x.view(10, 6)[:5]:
        torch.testing.assert_close(function(view), view.sum(0))


def test_numbers_are_arguments(on_device):
    def function(x, scale, shift):
        return x * scale + shift + x.shape[0], x.new_ones(int(1.5 * x.shape[0])) / x.shape[0] ** 0.5

    ours = compiled(function)
    ours(torch.randn(6), 0.25, 3)
    waits = braze.stats().compile_waits
    with count_traces() as traces:
        for arguments in [(torch.randn(9), -1e-30, -7), (torch.randn(40), 2.5, 2**40)]:
            torch.testing.assert_close(ours(*arguments), function(*arguments))
    assert (traces(), braze.stats().compile_waits) == (0, waits)


def test_sizes_of_0_and_1_reuse_the_kernels(on_device):
    def function(x, y):
        return (x * y).softmax(-1)

    ours = compiled(function)
    ours(torch.randn(5, 8), torch.randn(8))
    waits = braze.stats().compile_waits
    for rows, width in [(1, 8), (0, 8), (5, 1)]:
        x, y = torch.randn(rows, width), torch.randn(width)
        torch.testing.assert_close(ours(x, y), function(x, y))
    assert braze.stats().compile_waits == waits


def test_sizes_that_were_equal_by_chance_reuse_the_kernels(on_device):
    def function(x, y):
        return (x - y).log_softmax(-1)

    ours = compiled(function)
    ours(torch.randn(8, 8), torch.randn(8))
    waits = braze.stats().compile_waits
    x, y = torch.randn(5, 8), torch.randn(8)
    torch.testing.assert_close(ours(x, y), function(x, y))
    assert braze.stats().compile_waits == waits


def test_backward_takes_expressions_and_sizes_that_depend_on_data(on_device):
    def function(x, unused):
        chosen = x[x[:, 0] > 0]
        return torch.cat([x, x]).view(-1)[::3].sin().sum() + chosen.cos().sum() * x.shape[0]

    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        for rows in (6, 9):
            x, unused = (torch.randn(rows, 4, requires_grad=True) for _ in range(2))
            assert_same_gradients(function, x, unused, fallback=True)


@pytest.mark.parametrize(
    "condition",
    [lambda x, flag: x.shape[0] > 4, lambda x, flag: flag.item()],
    ids=["from a size", "from data"],
)
def test_backward_takes_a_symbolic_bool(on_device, condition):
    inputs = []

    class Recorder(Compiler):
        def compile_graph(self, module, *positional, **named):
            inputs.append([type(n.meta["val"]) for n in module.graph.find_nodes(op="placeholder")])
            return super().compile_graph(module, *positional, **named)

    ours = torch.compile(
        lambda x, flag: x.sin() * condition(x, flag),
        backend=Recorder(fallback=False),
        dynamic=True,
        fullgraph=True,
    )
    with torch._dynamo.config.patch(capture_scalar_outputs=True):
        for size, holds in [(6, True), (3, False)]:
            x = torch.randn(size, requires_grad=True)
            ours(x, torch.tensor(holds)).sum().backward()
            torch.testing.assert_close(x.grad, x.cos() * holds)
    _, backward = inputs
    assert torch.SymBool in backward


def test_a_number_from_a_tensor_is_used_in_the_graph(on_device):
    def function(x, count):
        n = (count + 1).item()
        torch._check(n >= 0)
        return x.sum() * torch.arange(n, device=x.device) + x.max().item()

    with torch._dynamo.config.patch(capture_scalar_outputs=True):
        assert_same_results(function, torch.randn(5), torch.tensor(3))


WRITES = {
    "embedding": lambda x, i: F.embedding(i, x, padding_idx=1),
    "two indices": lambda x, i: x[i - 2, i[0]],
    "gather": lambda x, i: x.gather(0, i),
    "index_select": lambda x, i: x.index_select(1, i.flatten()).cumsum(1),
    "mask": lambda x, i: x.index_put((x > 0,), torch.tensor(2.0)),
    "rows": lambda x, i: x.index_put(
        (torch.arange(i.shape[1], device=x.device).flip(0),), x[0].sin()
    ),
}


@pytest.mark.parametrize("name", WRITES)
def test_writes_at_indices_are_compiled(on_device, name):
    for shape in [(6, 5), (40, 9)]:
        x, indices = torch.randn(shape, requires_grad=True), torch.randint(5, (shape[0] + 1, 4))
        assert_same_gradients(WRITES[name], x, indices, rtol=1e-4, atol=1e-4)


def test_a_gpu_leaves_scatters_to_pytorch_when_asked_for_determinism(cuda):
    x, indices = torch.randn(5, device="cuda"), torch.randint(5, (5,), device="cuda")
    torch.use_deterministic_algorithms(True)
    try:
        fallbacks = braze.explain(lambda x: x.scatter_add(0, indices, x), x).fallbacks
    finally:
        torch.use_deterministic_algorithms(False)
    assert fallbacks == {"aten.scatter_add.default": 1}


def test_batch_norm_updates_its_statistics_at_any_size(on_device):
    ours, theirs = torch.nn.BatchNorm2d(3), torch.nn.BatchNorm2d(3)
    function = compiled(ours)
    for shape in [(4, 3, 5, 6), (2, 3, 9, 7)]:
        x = torch.randn(shape) + 2
        torch.testing.assert_close(function(x), theirs(x))
        torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    assert_same_gradients(ours, x.requires_grad_(), rtol=1e-4, atol=1e-4)


def test_what_is_cheap_to_compute_again_is_not_saved(on_device):
    logits = torch.randn(50, 300, dtype=torch.bfloat16, requires_grad=True)
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        compiled(lambda x, y: F.cross_entropy(x.float(), y))(logits, torch.randint(300, (50,)))
    assert [x.data_ptr() for x in saved if x.numel() >= logits.numel()] == [logits.data_ptr()]


def test_autocast_picks_eagers_types(on_device):
    def function(x, w):
        with torch.autocast(on_device.type, torch.bfloat16):
            y = F.linear(x, w).relu()
            return y, F.mse_loss(y, x)

    x, w = torch.randn(5, 8, requires_grad=True), torch.randn(8, 8, requires_grad=True)
    assert_same_gradients(function, x, w, rtol=0.02, atol=0.02)


def test_a_large_matmul_with_odd_rows(on_device):
    layer = torch.nn.Linear(259, 301, dtype=torch.float16)
    x = torch.randn(270, 259, dtype=torch.float16, requires_grad=True)
    assert_same_gradients(layer, x, rtol=0.01, atol=0.05)


def test_matmuls_that_may_use_tf32_are_left_to_pytorch(cuda):
    x = torch.randn(8, 8, device="cuda")
    torch.set_float32_matmul_precision("high")
    try:
        assert braze.explain(lambda x: (x @ x).relu(), x).fallbacks == {"aten.mm.default": 1}
        assert_same_results(lambda x: (x @ x).relu(), x, rtol=0.01, atol=0.02)
    finally:
        torch.set_float32_matmul_precision("highest")


def test_dropout_follows_the_generator(on_device):
    function = compiled(lambda x: (F.dropout(x, 0.25), F.dropout(x, 0.25)))
    x = torch.ones(400, 250, requires_grad=True)
    torch.manual_seed(1)
    (first, second), (later, _) = function(x), function(x)
    torch.manual_seed(1)
    assert torch.equal(function(x)[0], first)

    torch.testing.assert_close(first.unique(), torch.tensor([0, 4 / 3]))
    torch.testing.assert_close(torch.autograd.grad(first.sum(), x)[0], first)
    # Masks agree with each other, and with themselves one step on, as independent ones would.
    assert (first == 0).float().mean().item() == pytest.approx(0.25, abs=0.01)
    for other in (second, later, first.roll(1, 0), first.roll(1, 1)):
        both = (first == 0) & (other == 0)
        assert both.float().mean().item() == pytest.approx(0.0625, abs=0.005)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
def test_random_numbers_have_their_distributions(on_device, dtype):
    x = torch.empty(200_000, dtype=dtype)
    uniform, normal = compiled(lambda x: (torch.rand_like(x), torch.randn_like(x)))(x)
    assert uniform.min() >= 0 and uniform.max() < 1
    figures = [*torch.var_mean(uniform.double()), *torch.var_mean(normal.double())]
    assert [each.item() for each in figures] == pytest.approx([1 / 12, 0.5, 1, 0], abs=0.015)


def test_checkpointed_dropout_repeats_its_mask(on_device):
    def function(x):
        return checkpoint(lambda x: F.dropout(x * x, 0.5), x, use_reentrant=False)

    x = torch.ones(1000, requires_grad=True)
    y = compiled(function, fallback=True)(x)
    assert 400 < y.count_nonzero() < 600
    torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0], 2 * y)


def test_a_checkpoint_is_named_as_what_keeps_dropout_from_compiling(on_device):
    def function(x):
        return checkpoint(lambda x: F.dropout(x * x, 0.5), x, use_reentrant=False)

    x = torch.ones(9, requires_grad=True)
    assert braze.explain(function, x).fallbacks == {"aten.rand_like.default in a checkpoint": 2}
    with pytest.raises(BackendCompilerFailed, match=r"in a checkpoint .* PyTorch's generator"):
        compiled(function)(x)


def test_adamw_steps_as_in_eager(on_device):
    ours = [torch.randn(shape, requires_grad=True) for shape in [(5, 3), (7,)]]
    theirs = [x.detach().clone().requires_grad_() for x in ours]
    optimizers = [torch.optim.AdamW(each, lr=0.1, foreach=True) for each in (ours, theirs)]
    step = torch.compile(optimizers[0].step, backend="braze", options={"fallback": False})

    before = braze.stats().launches
    for _ in range(3):
        for mine, other in zip(ours, theirs, strict=True):
            mine.grad = torch.randn_like(mine)
            other.grad = mine.grad.clone()
        step()
        optimizers[1].step()
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-5)
    assert braze.stats().launches > before


def rotate(x, angles):
    pairs = torch.view_as_complex((x * 2).reshape(*x.shape[:-1], -1, 2))
    return torch.view_as_real(pairs * torch.polar(torch.ones_like(angles), angles)).flatten(-2) + 1


def test_complex_numbers_fall_back(on_device):
    x, angles = torch.randn(3, 8, requires_grad=True), torch.randn(3, 4)
    assert_same_gradients(rotate, x, angles, fallback=True)


def test_what_falls_back_is_listed_or_refused():
    def function(x):
        return (x + 1).lgamma().sin().cummax(0).values.lgamma()

    explanation = braze.explain(function, torch.randn(5))
    assert explanation.fallbacks == {"aten.lgamma.default": 2, "aten.cummax.default": 1}
    assert "2  aten.lgamma.default" in str(explanation)
    assert braze.explain(function, torch.randn(5)) == explanation
    with pytest.raises(
        BackendCompilerFailed, match=r"aten\.cummax\.default, aten\.lgamma\.default"
    ):
        compiled(function)(torch.randn(5))


@pytest.mark.parametrize(
    ("shape", "dtype", "cause"),
    [
        ((2, 2), torch.complex64, "of torch.complex64"),
        ((2, 2), torch.int64, "with these types or arguments"),
        ((2,) * 9, torch.float32, "with more than 8 axes"),
    ],
)
def test_refusing_an_operation_that_braze_has_gives_the_cause(shape, dtype, cause):
    with pytest.raises(BackendCompilerFailed, match=rf"aten\.[\w.]+ \({cause}\)"):
        compiled(lambda x: x @ x * x)(torch.ones(shape, dtype=dtype))


@pytest.mark.parametrize("as_module", [pytest.param(False, marks=pytest.mark.slow), True])
def test_explaining_uses_up_no_traces(as_module):
    def inner(x):
        y = x + 1
        torch._dynamo.graph_break()
        return y.sin()

    function = torch.nn.Tanh() if as_module else lambda x: inner(x) * 2
    x, graphs = torch.randn(5), 1 if as_module else 3
    for _ in range(2 * torch._dynamo.config.recompile_limit + 1):
        assert braze.explain(function, x).graphs == graphs

    before = braze.stats().launches
    torch.testing.assert_close(torch.compile(function, backend="braze")(x), function(x))
    assert braze.stats().launches - before == graphs


def test_explaining_keeps_the_traces_of_other_functions():
    other, x = compiled(lambda x: x.cos()), torch.randn(5)
    other(x)
    assert braze.explain(lambda x: x.sin(), x).graphs == 1
    with count_traces() as traces:
        other(x)
    assert traces() == 0


def test_a_function_that_has_used_up_its_traces_is_explained():
    def function(x):
        return x.sin()

    with torch._dynamo.config.patch(recompile_limit=1):
        for rank in (1, 2):
            torch.compile(function, backend="braze")(torch.ones([2] * rank))
        assert braze.explain(function, torch.ones(2)).graphs == 1


@pytest.mark.parametrize("settings", [{"options": {"fallbak": False}}, {"mode": "fastest"}])
def test_an_unknown_setting_is_named(settings):
    with pytest.raises(BackendCompilerFailed, match=r"fallbak|fastest"):
        torch.compile(lambda x: x + 1, backend="braze", **settings)(torch.ones(2))


@torch.library.custom_op("braze_tests::triple", mutates_args=["calls"])
def triple(x: torch.Tensor, calls: torch.Tensor) -> torch.Tensor:
    calls += 1
    return 3 * x


triple.register_fake(lambda x, calls: torch.empty_like(x))


def test_the_users_own_operations_always_run(on_device):
    x, calls = torch.randn(5), torch.zeros(1)
    torch.testing.assert_close(compiled(lambda x: triple(x + 1, calls).sin())(x), (3 * x + 3).sin())
    assert calls.item() == 1


def attend(query, key, value, mask):
    return F.scaled_dot_product_attention(query * 2, key, value, mask).tanh()


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("fallback", [False, True])
def test_attention_with_a_wholly_masked_row(on_device, training, fallback):
    tensors = [torch.randn(2, 3, 16, 8, requires_grad=training) for _ in range(3)]
    mask = torch.rand(16, 16) < 0.7
    mask[2] = False
    check = assert_same_gradients if training else assert_same_results
    check(attend, *tensors, mask, fallback=fallback, rtol=1e-4, atol=1e-4)


def test_masked_attention_in_16_bits_is_one_kernel(cuda):
    def attend(query, key, value, mask):
        return F.scaled_dot_product_attention(query, key, value, mask).transpose(1, 2).flatten(2)

    tensors = [torch.randn(2, 77, 3, 64, device="cuda").half().transpose(1, 2) for _ in range(3)]
    mask = torch.rand(2, 1, 77, 77, device="cuda") < 0.7
    compiled = torch.compile(attend, backend="braze", dynamic=False)
    expected = attend(*(x.float() for x in tensors), mask)
    torch.testing.assert_close(compiled(*tensors, mask).float(), expected, rtol=0, atol=3e-3)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        compiled(*tensors, mask)
    assert "attention" in [event.name for event in profile.events()]


def test_a_query_that_sees_no_key_gives_zeros(on_device):
    mask = torch.rand(2, 1, 9, 9) < 0.7
    mask[1, 0, 4] = False
    assert_same_results(F.scaled_dot_product_attention, *torch.randn(3, 2, 3, 9, 16), mask)


def test_causal_attention_with_shared_heads_is_compiled_on_request(on_device):
    def function(*tensors):
        return F.scaled_dot_product_attention(*tensors, is_causal=True, enable_gqa=True)

    tensors = [torch.randn(2, heads, 5, 8) for heads in (6, 3, 3)]
    assert_same_results(function, *tensors)
    tensors = [x.requires_grad_() for x in tensors]
    assert_same_gradients(function, *tensors, dynamic=False, rtol=1e-4, atol=1e-4)


def test_an_index_out_of_range_fails_by_the_next_call(on_device):
    function, table = compiled(F.embedding), torch.randn(5, 3)
    good = torch.tensor([0, 4, 2])
    with pytest.raises(braze.Error, match="index 5 is out of range"):
        function(torch.tensor([0, 5, 2]), table).cpu()
        function(good, table)
    assert torch.equal(function(good, table), table[good])


def test_an_index_out_of_range_fails_the_next_call_of_any_function(cuda):
    look_up, other = compiled(F.embedding), compiled(lambda x: x + 1)
    table = other(torch.randn(5, 3, device="cuda"))
    look_up(torch.tensor([0, 5], device="cuda"), table).cpu()
    with pytest.raises(braze.Error, match="earlier call, index 5 is out of range"):
        other(table)
    assert torch.equal(other(table), table + 1)


def test_an_index_out_of_range_in_a_replay_fails_the_next_call(cuda):
    function = compiled(F.embedding)
    indices, table = torch.tensor([0, 4], device="cuda"), torch.randn(5, 3, device="cuda")
    function(indices, table)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        function(indices, table)
    indices += 3
    graph.replay()
    torch.cuda.synchronize()
    with pytest.raises(braze.Error, match="index 7 is out of range"):
        function(indices % 5, table)


@pytest.mark.parametrize("index", [4, 5])
def test_an_index_out_of_range_in_the_last_call_is_reported_at_exit(cuda, index):
    script = f"""if True:
        import torch
        function = torch.compile(torch.nn.functional.embedding, backend="braze")
        function(torch.tensor([0, {index}]).cuda(), torch.randn(5, 3).cuda()).cpu()
    """
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert ("index 5 is out of range" in printed) if index == 5 else ("Error" not in printed), (
        printed
    )


def test_a_jit_functions_last_index_out_of_range_is_reported_at_exit(cuda):
    script = """if True:
        import braze, torch
        braze.jit(lambda x, i: x[i])(torch.randn(5).cuda(), torch.tensor([0, 5]).cuda()).cpu()
    """
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert "index 5 is out of range" in printed, printed


@pytest.mark.parametrize(
    "divide",
    [
        lambda a, b: a // b,
        lambda a, b: 7 % b,
        lambda a, b: a.fmod(b),
        lambda a, b: a.div(b, rounding_mode="trunc"),
        lambda a, b: a % (b.shape[0] - 3),
    ],
)
def test_integers_are_not_divided_by_zero_on_the_cpu(divide):
    ours, a, b = compiled(divide), torch.tensor([7, -8]), torch.tensor([2, 3])
    assert torch.equal(ours(a, b), divide(a, b))
    for function in (divide, ours):
        with pytest.raises(RuntimeError, match="ZeroDivisionError"):
            function(torch.tensor([7, -8, 9]), torch.tensor([2, 0, 3]))


def test_a_view_may_reach_beyond_the_tensor_that_it_is_taken_from(on_device):
    def function(x):
        return [y[5:10].as_strided((2, 2), (1, 7), 1) + 1 for y in (x, x * 2)]

    assert_same_results(function, torch.randn(20), fallback=True)


COUNT_WORKERS = """
import pathlib, threading, torch
function, x = torch.compile(lambda x: x.sin(), backend="braze"), torch.randn(1 << 20)

def call():
    for _ in range(20):
        function(x)
    names = [path.read_text() for path in pathlib.Path("/proc/self/task").glob("*/comm")]
    print(names.count("braze-worker\\n"))

torch.set_num_threads(1)
call()
(other := threading.Thread(target=call)).start()
other.join()
torch.set_num_threads(2)
call()
"""


def test_no_more_threads_work_than_pytorch_allows(monkeypatch):
    monkeypatch.delenv("BRAZE_THREADS", raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", "8")
    alone, in_a_new_thread, with_two = map(int, run_python("-c", COUNT_WORKERS).split())
    assert (alone, in_a_new_thread) == (0, 0)
    assert with_two == min(len(os.sched_getaffinity(0)), 2) - 1


def test_work_goes_on_the_current_stream(cuda):
    function, x = compiled(lambda x: x * 2 + 1), torch.zeros(1000, device="cuda")
    function(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        x += 1
        assert function(x).sum().item() == 3000


def test_a_call_is_captured_in_a_graph(cuda):
    def function(x, w, scale):
        return (x @ w).relu() @ w * scale, F.dropout(torch.ones_like(x))

    ours, (x, w) = compiled(function), torch.randn(2, 64, 64, device="cuda")
    ours(x, w, 0.5)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        results = ours(x, w, 0.5)

    seen = []
    for _ in range(2):
        x.normal_()
        graph.replay()
        seen.append(_pytree.tree_map(torch.clone, results))
        torch.testing.assert_close(results[0], function(x, w, 0.5)[0], rtol=1e-4, atol=1e-3)
    assert not torch.equal(seen[0][1], seen[1][1])


def test_a_graph_spans_the_host_and_a_gpu(cuda):
    def function(x, y, scale):
        return ((x + 1).cuda() * y * (scale * 2)).cpu().sin()

    arguments = (torch.randn(5), torch.randn(5, device="cuda"), torch.tensor(1.5))
    assert_same_results(function, *arguments, fallback=True)
