"""What servers use: merged matmuls, replays, decodings, warming up, precision and limits."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import braze
from onnx_support import assert_agrees, run, save_text
from support import assert_same, fails, sample

LAYERS = """
g (int64[n] ids) => (float[?, ?] y) {
  x = Gather(table, ids)
  gate = Gemm(x, first, bias)
  up = MatMul(x, second)
  h = Mul(gate, up)
  o = Gemm<transB = 1>(h, third, shift)
  y = Softmax(o)
}
"""


@pytest.fixture
def layers(tmp_path):
    weights = {"table": sample(50, 24), "first": sample(24, 16), "second": sample(24, 16) / 5}
    weights |= {"bias": sample(16), "third": sample(7, 16) / 5, "shift": sample(7)}
    return save_text(tmp_path, LAYERS, **weights)


@pytest.fixture
def replaying(options):
    options(replay=True, variants=braze.Variants.wait)


def test_sibling_matmuls_and_their_biases_are_one_call(layers, cuda):
    calls = [{"ids": np.arange(count) % 50} for count in (1, 0, 300)]
    assert assert_agrees(layers, cuda, *calls, error=1e-4).kernel_count == 5


@pytest.mark.parametrize("way", ["model", "bundle"])
def test_work_on_large_constants_is_done_when_a_model_is_loaded(tmp_path, device, way):
    text = """
    g (float[n, 200] x) => (float[n, 100] y) {
      wide = Cast<to = 1>(v)
      length = ReduceL2(wide, zero)
      w = Div(wide, length)
      y = MatMul(x, w)
    }"""
    path = save_text(tmp_path, text, v=sample(200, 100, dtype=np.float16), zero=[0])
    x = sample(9, 200)
    program = assert_agrees(path, device, {"x": x}, error=1e-4)
    if way == "bundle":
        program.save(tmp_path / "model.brz")
        loaded = braze.load(tmp_path / "model.brz", device)
        np.testing.assert_allclose(run(loaded, x=x)[0], run(program, x=x)[0], 1e-4, 1e-4)
    assert program.kernel_count == 1


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.usefixtures("no_spare_variants")
def test_a_bias_that_is_an_input_costs_no_kernel_wherever_it_lies(tmp_path, cuda, dtype):
    cupy = pytest.importorskip("cupy")
    kind = "float16" if dtype == np.float16 else "float"
    text = f"g ({kind}[n, 24] x, {kind}[24, 16] w, {kind}[16] b) => ({kind}[n, 16] y)"
    program = braze.load(save_text(tmp_path, text + "{ y = Gemm(x, w, b) }"), cuda)
    x, w, row = (sample(*shape).astype(dtype) for shape in [(70, 24), (24, 16), (33,)])
    on_device = cuda.tensor(row)
    for first, step, kernels in [(0, 1, 1), (1, 1, 1), (0, 2, 2)]:
        part = slice(first, first + 16 * step, step)
        y = program.run({"x": x, "w": w, "b": cupy.from_dlpack(on_device)[part]})["y"].numpy()
        expected = x.astype(float) @ w.astype(float) + row[part]
        np.testing.assert_allclose(y, expected, 0, 20 * np.finfo(dtype).eps)
        assert program.kernel_count == kernels


def test_threads_that_replay_two_models_read_new_inputs_and_fail_alone(layers, device, replaying):
    programs = [braze.load(layers, device, precision=each) for each in (None, braze.f16)]
    results = [run(program, ids=np.arange(50))[0] for program in programs]

    def serve(start):
        for step in range(30):
            program, expected = programs[(start + step) % 2], results[(start + step) % 2]
            ids = (np.arange(50) + start + step) % 50
            assert_same(run(program, ids=ids)[0], expected[ids])
            if step % 10 == 9:
                with fails("out of range"):
                    run(program, ids=ids + 50)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(serve, range(8)))


def test_a_call_that_repeats_becomes_one_launch(layers, cuda, replaying):
    program = braze.load(layers, cuda)
    for _ in range(20):
        before = braze.stats().launches
        run(program, ids=np.arange(9))
    assert braze.stats().launches - before == 1


def test_by_default_the_kernels_between_library_calls_are_replayed(cuda, options):
    options(variants=braze.Variants.wait)
    steps = "".join(f" v{i + 1} = v{i} - mean(v{i}, {i % 2}, keep_dims) * 0.5" for i in range(12))
    text = "braze graph 1 dim n input v0: f32[n, 40] input w: f32[40, 40]" + steps
    text = text.replace("v6 - mean(v6", "matmul(v6, w) - mean(v6") + " output y = v12"
    replayed = braze.load(text.encode(), cuda)
    options(replay=False)
    plain, w = braze.load(text.encode(), cuda), sample(40, 40) / 6

    # The results are read only at the end, so no call may write over an earlier one's.
    calls = [{"v0": sample(50 + seed % 3, 40, seed=seed), "w": w} for seed in range(20)]
    results = [replayed.run(call)["y"] for call in calls]
    for call, result in zip(calls, results, strict=True):
        assert_same(result.numpy(), run(plain, **call)[0])
    before = braze.stats().launches
    replayed.run(calls[0])
    assert braze.stats().launches - before <= 2 < replayed.kernel_count


DECODER = """
g (float[b, s, 8] x, float[b, p, 8] past_keys, float[b, 8, p] past_values)
    => (float[b, s, 8] y, float[b, ?, 8] keys, float[b, 8, ?] values) {
  k = Tanh(x)
  v = Transpose<perm = [0, 2, 1]>(x)
  keys = Concat<axis = 1>(past_keys, k)
  values = Concat<axis = 2>(past_values, v)
  scores = Einsum<equation = "bsd,btd->bst">(x, keys)
  weights = Softmax(scores)
  y = Einsum<equation = "bst,bdt->bsd">(weights, values)
}
"""


@pytest.mark.parametrize("batch", [1, 3])
def test_a_decoding_appends_in_place_and_can_be_cut_back(tmp_path, device, batch):
    program = braze.load(save_text(tmp_path, DECODER), device)
    request, other = program.decoding(12, batch), program.decoding(5, batch)
    keys, values = sample(batch, 0, 8), sample(batch, 8, 0)
    for seed, (kept, count) in enumerate([(0, 5), (5, 1), (6, 1), (3, 2), (5, 7), (0, 1)]):
        request.truncate(kept)
        x, keys, values = sample(batch, count, 8, seed=seed), keys[:, :kept], values[..., :kept]
        y, keys, values = run(program, x=x, past_keys=keys, past_values=values)
        np.testing.assert_allclose(*run(request, x=x), y, 1e-5, 1e-5)
        assert request.length == kept + count
        other.truncate(0)
        run(other, x=sample(batch, 2, 8))


ATTENDING = """
g (float16[1, s, 16] x, float16[1, p, 16] past) => (float16[1, s, 16] y, float16[1, ?, 16] keys) {
  k = MatMul(x, w)
  keys = Concat<axis = 1>(past, k)
  turned = Transpose<perm = [0, 2, 1]>(keys)
  scores = MatMul(x, turned)
  weights = Softmax(scores)
  mixed = MatMul(weights, keys)
  o = MatMul(mixed, w)
  y = Add(o, x)
}
"""


def test_the_steps_of_a_decoding_are_replayed_at_each_new_length(tmp_path, cuda, options):
    path = save_text(tmp_path, ATTENDING, w=sample(16, 16).astype(np.float16) / 4)
    options(variants=braze.Variants.wait, replay=False)
    plain = braze.load(path, cuda).decoding(600)
    options(replay=True)
    replayed = braze.load(path, cuda).decoding(600)

    launches = []
    for seed in range(600):
        x = sample(1, 1, 16, seed=seed).astype(np.float16)
        expected, before = run(plain, x=x)[0], braze.stats().launches
        assert_same(run(replayed, x=x)[0], expected)
        launches.append(braze.stats().launches - before)
    assert launches.count(1) > 500


def test_a_decoding_refuses_what_does_not_fit_and_goes_on(tmp_path, device):
    program = braze.load(save_text(tmp_path, DECODER), device)
    request = program.decoding(4)
    run(request, x=sample(1, 3, 8))
    with fails("grow to", "5", "capacity", "4"):
        run(request, x=sample(1, 2, 8))
    with fails("[2, 1, 8]"):
        run(request, x=sample(2, 1, 8))
    with fails("no input 'past_keys'"):
        run(request, x=sample(1, 1, 8), past_keys=sample(1, 3, 8))
    with fails("KV cache of 3 cannot be cut to 4"):
        request.truncate(4)
    assert run(request, x=sample(1, 1, 8))[0].shape == (1, 1, 8)
    with fails("positive capacity"):
        program.decoding(0)


def test_only_a_model_with_a_kv_cache_has_decodings(layers):
    with fails("no output that is Concat", kind=braze.ErrorKind.unsupported):
        braze.load(layers, "cpu").decoding(4)


@pytest.mark.usefixtures("no_earlier_compiles")
def test_after_warming_up_no_call_waits_or_compiles(layers, device):
    program = braze.load(layers, device)
    program.warm_up({"n": (1, 300)})
    before = braze.stats()
    for count in (1, 2, 17, 64, 211, 300):
        run(program, ids=np.arange(count) % 50)
    assert (braze.stats().compiles, braze.stats().compile_waits) == (
        before.compiles,
        before.compile_waits,
    )

    with fails("'n' needs a range"):
        program.warm_up()
    with fails("no size named 'm'", kind=braze.ErrorKind.not_found):
        program.warm_up({"m": 3})


@pytest.mark.parametrize(("precision", "error"), [(braze.f16, 5e-3), (braze.bf16, 5e-2)])
def test_an_f32_model_multiplies_in_16_bits_and_its_bundle_remembers(
    layers, device, precision, error
):
    ids, bundle = np.arange(50), layers.with_suffix(".brz")
    exact = run(braze.load(layers, device), ids=ids)[0]
    program = braze.load(layers, device, precision=precision)
    program.save(bundle)
    for each in (program, braze.load(bundle, device, dims={"n": (1, 99)})):
        result = run(each, ids=ids)[0]
        assert result.dtype == np.float32
        assert error / 100 < np.abs(result - exact).max() < 3 * error
    with fails("f16 or bf16, not f64"):
        braze.load(layers, device, precision=braze.f64)


def test_a_call_beyond_the_workspace_limit_fails_alone(layers, device, options):
    options(workspace_limit=20_000)
    program = braze.load(layers, device)
    with fails("limit is 20000", kind=braze.ErrorKind.out_of_memory):
        run(program, ids=np.zeros(1000, np.int64))
    assert run(program, ids=np.arange(10))[0].shape == (10, 7)


@pytest.mark.parametrize("replay", [False, True])
def test_the_workspace_limit_is_met_by_the_temporaries_alone(tmp_path, device, options, replay):
    text = "g (float[n, 64] x) => (float[?, ?] y) { h = MatMul(x, w)  y = MatMul(h, w) }"
    options(workspace_limit=130 * 64 * 4, replay=replay)
    path = save_text(tmp_path, text, w=sample(64, 64) / 8)
    assert_agrees(path, device, {"x": sample(130, 64)}, error=1e-4)


def test_an_activation_takes_the_room_of_its_operand(tmp_path, device, options):
    text = """
    g (float[n, 8] x) => (float[?, ?] y) {
      h = MatMul(x, up)
      a = Tanh(h)
      y = MatMul(a, down)
    }"""
    path = save_text(tmp_path, text, up=sample(8, 256), down=sample(256, 8) / 9)
    options(workspace_limit=100 * 256 * 4 * 3 // 2)
    assert_agrees(path, device, {"x": sample(100, 8)}, error=1e-4)


def test_an_input_that_is_read_as_well_as_joined_is_no_kv_cache(tmp_path):
    text = """
    g (float[s] x, float[p] past, float[t] mask) => (float[?] present, float[?] both, float[?] y) {
      k = Neg(x)
      present = Concat<axis = 0>(past, k)
      both = Concat<axis = 0>(x, k)
      y = Mul(present, mask)
    }"""
    program = braze.load(save_text(tmp_path, text), "cpu")
    program.warm_up({"s": (2, 4), "p": (100, 120)})
    results = program.decoding(9).run({"x": np.float32([1, 2]), "mask": np.float32([3, 4])})
    assert {name: each.numpy().tolist() for name, each in results.items()} == {
        "both": [1, 2, -1, -2],
        "y": [-3, -8],
    }


CUDA = pytest.param("cuda", marks=pytest.mark.gpu)


@pytest.fixture(params=["cpu", "opencl", CUDA])
def lookups(request, tmp_path):
    """A decoding that appends 10, 20 or 30 for each of the ids 0, 1 and 2."""
    device = "cpu" if request.param == "cpu" else request.getfixturevalue(request.param)
    text = """
    g (int64[s] ids, float[p] past) => (float[?] present, float[?] y) {
      k = Gather(table, ids)
      present = Concat<axis = 0>(past, k)
      y = Neg(present)
    }"""
    path = save_text(tmp_path, text, table=np.float32([10, 20, 30]))
    return braze.load(path, device).decoding(200)


def test_a_step_that_fails_leaves_the_cache_as_it_was(lookups):
    run(lookups, ids=[1])
    with fails("out of range"):
        run(lookups, ids=[0, 99])
    assert lookups.length == 1
    with fails("out of range"):
        run(lookups, ids=[99])
    assert run(lookups, ids=[2])[0].tolist() == [-20, -30]


@pytest.mark.parametrize("later_steps", [1, 150])
def test_steps_that_were_queued_after_a_failed_one_are_taken_back_with_it(lookups, later_steps):
    first = lookups.run({"ids": np.array([1])})["y"]
    with fails("index 99 is out of range"):
        for token in [99] + later_steps * [0]:
            last = lookups.run({"ids": np.array([token])})["y"]
        last.wait()
    assert (lookups.length, first.numpy().tolist()) == (1, [-20])
    assert run(lookups, ids=[2])[0].tolist() == [-20, -30]


@pytest.mark.parametrize("lookups", ["opencl", CUDA], indirect=True)
def test_a_failed_step_that_was_cut_away_takes_nothing_back(lookups):
    failed = lookups.run({"ids": np.array([99])})["y"]
    lookups.truncate(0)
    later = lookups.run({"ids": np.array([2, 0])})["y"]
    with fails("out of range"):
        failed.wait()
    assert (lookups.length, later.numpy().tolist()) == (2, [-30, -10])


def test_stages_have_the_options_with_which_their_model_was_loaded(tmp_path, device, options):
    text = """
    g (float[n, 64] x) => (float[?, ?] y) {
      places = NonZero(x)
      last = ReduceMax<keepdims = 0>(places)
      shift = Cast<to = 1>(last)
      z = Add(x, shift)
      h = MatMul(z, w)
      y = MatMul(h, w)
    }"""
    path, x = save_text(tmp_path, text, w=sample(64, 64)), sample(1000, 64)
    free = braze.load(path, device)
    options(workspace_limit=1000)
    limited = braze.load(path, device)
    assert run(free, x=x)[0].shape == x.shape
    options(workspace_limit=0)
    with fails("limit is 1000", kind=braze.ErrorKind.out_of_memory):
        run(limited, x=x)


def test_keys_that_are_scaled_after_turning_store_no_scores_in_16_bits(tmp_path, device, options):
    text = """
    g (float[1, 2, n, 16] x) => (float[?, ?, ?, ?] y) {
      k = Tanh(x)
      turned = Transpose<perm = [0, 1, 3, 2]>(k)
      left = Mul(x, scale)
      right = Mul(turned, scale)
      scores = MatMul(left, right)
      weights = Softmax(scores)
      y = MatMul(weights, x)
    }"""
    path, x = save_text(tmp_path, text, scale=np.float32([0.5])), sample(1, 2, 2000, 16)
    expected = run(braze.load(path, device), x=x)[0]
    options(workspace_limit=2000 * 2000)
    result = run(braze.load(path, device, precision=braze.f16), x=x)[0]
    np.testing.assert_allclose(result, expected, 0, 5e-3)
