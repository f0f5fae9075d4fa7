"""Models with loops, or with sizes and branches that depend on data."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import braze
from onnx_support import assert_agrees, on_every_device, open_session, run, save_text
from support import ROOT, assert_same, fails, sample

POSITIVE = """
g (float[n, 3] x) => (float[?] y, int64[2, ?] at) {
  zero = Constant<value_float = 0.0>()
  mask = Greater(x, zero)
  at = NonZero(mask)
  rows = Transpose(at)
  kept = GatherND(x, rows)
  y = Sqrt(kept)
}
"""

HALVING = """
g (float[n] x, int64 most) => (float[n] y, float[?] peaks) {
  one = Constant<value_float = 1.0>()
  half = Constant<value_float = 0.5>()
  first = ReduceMax<keepdims = 0>(x)
  start = Greater(first, one)
  y, peaks = Loop(most, start, x) <body = b (int64 i, bool c, float[n] v)
      => (bool again, float[n] next, float peak) {
    next = Mul(v, half)
    peak = ReduceMax<keepdims = 0>(next)
    again = Greater(peak, one)
  }>
}
"""


def test_non_zero_decides_the_sizes_that_follow(tmp_path, device):
    calls = [sample(5, 3), sample(700, 3), -np.ones((2, 3), np.float32), sample(0, 3)]
    assert_agrees(save_text(tmp_path, POSITIVE), device, *({"x": x} for x in calls))


@pytest.mark.usefixtures("no_earlier_compiles", "no_spare_variants")
def test_new_counts_need_no_new_kernels(tmp_path, device):
    program = braze.load(save_text(tmp_path, POSITIVE), device)
    for count in (40, 41):
        run(program, x=np.where(np.arange(120).reshape(40, 3) < count, 1, 0).astype(np.float32))

    before = braze.stats().compiles
    for count in range(42, 100):
        x = np.where(np.arange(120).reshape(40, 3) < count, 4, 0).astype(np.float32)
        assert_same(run(program, x=x)[0], np.full(count, 2, np.float32))
    assert braze.stats().compiles == before


def test_keeping_the_first_few_that_were_found_needs_no_plan_for_fewer(tmp_path):
    text = """g (float[n] x) => (int64[1, ?] y) {
      found = NonZero(x)  first = Slice(found, start, end, axis)  y = Neg(first) }"""
    path = save_text(tmp_path, text, start=[0], end=[3], axis=[1])
    calls = [{"x": np.float32(np.arange(8) < count)} for count in (6, 3, 1, 0)]
    before = assert_agrees(path, "cpu", calls[0]).save(tmp_path / "one.brz").plans
    assert assert_agrees(path, "cpu", *calls).save(tmp_path / "all.brz").plans == before


def test_a_range_may_end_at_a_computed_maximum(tmp_path, device):
    text = """
    g (int64[n] lengths) => (bool[n, ?] mask) {
      most = ReduceMax<keepdims = 0>(lengths)
      steps = Range(zero, most, one)
      column = Unsqueeze(lengths, axes)
      mask = Less(steps, column)
    }"""
    path = save_text(tmp_path, text, zero=0, one=1, axes=[1])
    assert_agrees(path, device, {"lengths": [2, 5, 3]}, {"lengths": [9]}, {"lengths": [0, 0]})


def test_a_loop_stops_on_its_data_or_its_count(tmp_path, device):
    x = np.float32([3, 100, -7])
    calls = [{"x": x, "most": most} for most in (1000, 3, 1, 0)] + [{"x": x / 200, "most": 5}]
    assert_agrees(save_text(tmp_path, HALVING), device, *calls)


def test_a_loop_of_no_steps_gives_a_copy_of_its_input(tmp_path):
    x = np.float32([3, 100])
    y = braze.load(save_text(tmp_path, HALVING), "cpu").run({"x": x, "most": np.array(0)})["y"]
    x[:] = 0
    assert_same(y.numpy(), np.float32([3, 100]))


def test_a_carried_value_may_grow_and_the_counter_be_a_size(tmp_path, device):
    text = """
    g (float[n] x, int64 count) => (float[?] y) {
      y = Loop(count, yes, nothing) <body = b (int64 i, bool c, float[?] v)
          => (bool again, float[?] next) {
        again = Identity(c)
        end = Unsqueeze(i, zero)
        front = Slice(x, zero, end)
        next = Concat<axis = 0>(v, front)
      }>
    }"""
    path = save_text(tmp_path, text, yes=True, nothing=np.float32([]), zero=[0])
    before = braze.stats().compiles
    assert_agrees(path, device, {"x": sample(200), "count": 150})
    assert braze.stats().compiles - before < 30


def test_only_the_branch_that_data_chooses_is_run(tmp_path, device):
    text = """
    g (float[n] x, int64[k] at) => (float[?] y) {
      total = ReduceSum<keepdims = 0>(x)
      positive = Greater(total, zero)
      y = If(positive) <
        then_branch = t () => (float[?] picked) { picked = Gather(x, at) },
        else_branch = e () => (float[?] twice) { twice = Concat<axis = 0>(x, x) }>
    }"""
    path, x = save_text(tmp_path, text, zero=np.float32(0)), np.float32([1, 2, 3])
    program = assert_agrees(path, device, {"x": x, "at": [2]}, {"x": -x, "at": [70]})
    with fails("(If)", "70", "out of range"):
        run(program, x=x, at=[70])


def test_loops_and_branches_nest_and_see_the_names_around_them(tmp_path, device):
    text = """
    g (float[n, 2] x) => (float[2] y, float[n, 2] all) {
      y, all = Scan(start, x) <num_scan_inputs = 1, body = s (float[2] state, float[2] row)
          => (float[2] next, float[2] copy) {
        next = Loop(three, yes, state) <body = b (int64 i, bool c, float[2] v)
            => (bool again, float[2] w) {
          again = Identity(c)
          total = ReduceSum<keepdims = 0>(v)
          positive = Greater(total, zero)
          w = If(positive) <
            then_branch = t () => (float[2] less) { less = Sub(v, row) },
            else_branch = e () => (float[2] more) { more = Add(v, start) }>
        }>
        copy = Identity(next)
      }>
    }"""
    weights = {"start": np.float32([1, 2]), "three": 3, "yes": True, "zero": np.float32(0)}
    calls = {"x": sample(7, 2) + 2}, {"x": sample(2, 9).T + 2}
    assert_agrees(save_text(tmp_path, text, **weights), device, *calls)


@pytest.mark.parametrize(
    ("op", "gates", "options"),
    [
        ("RNN", 1, 'activations = ["LeakyRelu", "Tanh"], activation_alpha = [0.3]'),
        ("GRU", 3, "linear_before_reset = 0"),
        ("GRU", 3, "linear_before_reset = 1"),
        ("LSTM", 4, "clip = 2.0"),
    ],
)
def test_recurrent_layers_take_any_length(tmp_path, device, op, gates, options):
    text = f"""
    g (float[t, n, 3] x, int32[n] lengths) => (float[t, 2, n, 5] y, float[2, n, 5] last) {{
      y, last = {op}<hidden_size = 5, direction = "bidirectional", {options}>(x, w, r, b, lengths)
    }}"""
    shapes = {"w": (2, gates * 5, 3), "r": (2, gates * 5, 5), "b": (2, gates * 10)}
    path = save_text(tmp_path, text, **{name: sample(*each) / 4 for name, each in shapes.items()})
    calls = [{"x": sample(t, 2, 3), "lengths": np.int32([t, (t + 1) // 2])} for t in (1, 6, 5000)]
    program = assert_agrees(path, device, *calls, error=1e-4)
    assert run(program, x=sample(0, 2, 3), lengths=np.int32([0, 0]))[0].shape == (0, 2, 2, 5)


@pytest.mark.parametrize("op", ["LSTM<", "GRU<linear_before_reset = 1, "])
def test_a_recurrent_layer_of_halves_takes_at_most_two_kernels_a_step(tmp_path, device, op):
    text = f"""
    g (float16[t, n, 32] x) => (float16[t, 1, n, 64] y) {{ y = {op}hidden_size = 64>(x, w, r, b) }}
    """
    rows = 64 * (4 if op == "LSTM<" else 3)
    shapes = {"w": (1, rows, 32), "r": (1, rows, 64), "b": (1, 2 * rows)}
    weights = {name: np.float16(sample(*each) / 8) for name, each in shapes.items()}
    calls = [{"x": np.float16(sample(t, n, 32))} for t, n in [(7, 16), (3, 70), *5 * [(300, 1)]]]
    program = assert_agrees(save_text(tmp_path, text, **weights), device, *calls, error=4e-3)
    assert program.kernel_count <= 2 * 300 + 8


@on_every_device
@pytest.mark.parametrize("width", [3, 8])
def test_a_scan_of_any_length_trades_its_states_and_hoists_its_matmul(tmp_path, device, width):
    text = f"""
    g (float[n, {width}] a, float[n, {width}] b, float[t, n, 4] x) => (float[n, {width}] last,
        float[n, {width}] other, float[t, n, {width}] y) {{
      last, other, y = Scan(a, b, x) <num_scan_inputs = 1, body = step (float[n, {width}] p,
          float[n, {width}] q, float[n, 4] row) => (float[n, {width}] next, float[n, {width}] old,
          float[n, {width}] out) {{
        kept = Relu(row)  taken = MatMul(kept, w)  sum = Add(q, taken)
        next = Tanh(sum)  old = Identity(p)  out = Sub(next, p)
      }}>
    }}"""
    states = {"a": sample(2, width), "b": sample(width, 2).T}
    calls = [states | {"x": sample(2 * t, 2, 4)[::step]} for t, step in [(1, 2), (3, -1), (300, 2)]]
    program = assert_agrees(save_text(tmp_path, text, w=sample(4, width)), device, *calls)
    assert program.kernel_count < 2 * len(calls[-1]["x"])
    np.testing.assert_array_equal(states["a"], sample(2, width))


def test_an_index_out_of_range_in_a_late_step_fails_the_loop(tmp_path, device):
    text = """
    g (float[4] first, int64[t, 4] places) => (float[4] last) {
      last = Scan(first, places) <num_scan_inputs = 1, body = step (float[4] x, int64[4] at)
          => (float[4] next) { next = Gather(x, at) }>
    }"""
    call = {"first": sample(4), "places": np.tile([1, 2, 3, 0], (50, 1))}
    program = assert_agrees(save_text(tmp_path, text), device, call)
    call["places"][20, 1] = 4
    with pytest.raises(braze.Error, match="index 4 is out of range"):
        run(program, **call)


def test_non_max_suppression(tmp_path, device):
    text = """
    g (float[b, n, 4] boxes, float[b, c, n] scores) => (int64[?, 3] kept) {
      kept = NonMaxSuppression(boxes, scores, most, overlap, least)
    }"""
    limits = {"most": [2**63 - 1], "overlap": np.float32([0.1]), "least": np.float32([0.2])}
    calls = [{"boxes": sample(2, n, 4), "scores": sample(2, 3, n)} for n in (90, 1, 0)]
    assert_agrees(save_text(tmp_path, text, **limits), device, *calls)


@pytest.mark.parametrize(
    "options",
    ["sampling_ratio = 0", "sampling_ratio = 2", 'mode = "max", sampling_ratio = 1'],
)
def test_roi_align(tmp_path, device, options):
    text = f"""
    g (float[2, 3, h, w] x, float[n, 4] regions, int64[n] images) => (float[n, 3, 2, 3] y) {{
      y = RoiAlign<output_height = 2, output_width = 3, spatial_scale = 0.5, {options}>
          (x, regions, images)
    }}"""
    regions = np.float32([[0, 0, 17, 13], [3, 2, 4, 3], [-6, 5, 30, 21], [5, 5, 5, 5]])
    call = {"x": sample(2, 3, 7, 9), "regions": regions, "images": [1, 0, 1, 0]}
    none = {**call, "regions": regions[:0], "images": np.int64([])}
    assert_agrees(save_text(tmp_path, text), device, call, none)


def test_unique_takes_nans_for_equal_and_sorts_them_last(tmp_path, device):
    text = """
    g (float[n] x) => (float[?] y, int64[?] first, int64[n] inverse, int64[?] counts) {
      y, first, inverse, counts = Unique(x)
    }"""
    program = braze.load(save_text(tmp_path, text), device)
    for x in np.float32([2, np.nan, -1, 2, np.nan, np.inf]), sample(300).round(1), sample(0):
        for actual, expected in zip(run(program, x=x), np.unique(x, True, True, True), strict=True):
            assert_same(actual, expected)


def test_a_bundle_carries_the_model(tmp_path, device):
    braze.load(save_text(tmp_path, HALVING), device).save(tmp_path / "model.brz")
    (tmp_path / "model.onnx").unlink()
    y, peaks = run(braze.load(tmp_path / "model.brz", device), x=np.float32([4, 2]), most=9)
    assert (y.tolist(), peaks.tolist()) == ([1, 0.5], [2, 1])


def test_inputs_are_checked_against_the_model_before_any_work(tmp_path):
    program = braze.load(save_text(tmp_path, POSITIVE), "cpu")
    with fails("'x'", "f64", "f32"):
        run(program, x=np.zeros((2, 3)))
    with fails("'x'", "[2, 4]", "[n, 3]"):
        run(program, x=sample(2, 4))
    with fails("'x'", "missing"):
        run(program)


def test_the_caller_may_supply_outputs(tmp_path):
    program = braze.load(save_text(tmp_path, HALVING), "cpu")
    x = np.float32([8, 2])
    program.run({"x": x, "most": np.array(2)}, {"y": x})
    assert_same(x, np.float32([2, 0.5]))
    with fails("output 'peaks'", "[5]", "[1]"):
        program.run({"x": x, "most": np.array(2)}, {"peaks": sample(5)})


def test_threads_share_a_program(tmp_path, device):
    program = braze.load(save_text(tmp_path, POSITIVE), device)
    arrays = [sample(rows, 3) for rows in range(2, 40)]
    with ThreadPoolExecutor(4) as pool:
        for x, (y, _) in zip(arrays, pool.map(lambda x: run(program, x=x), arrays), strict=True):
            np.testing.assert_allclose(y, np.sqrt(x[x > 0]), 1e-6)


@pytest.mark.parametrize(
    ("node", "cause"),
    [
        ('y = Loop("", "", x) <body = BODY>', "would never end"),
        ("y = Loop(x, yes, x) <body = BODY>", "trip count is f32 [n]"),
        ("y = Loop(three, yes) <body = BODY>", "3 inputs"),
        ("y = Loop(three, yes, x)", "'body'"),
        ("y = Loop(three, yes, later) <body = BODY>", "'later' is not an input"),
        ("y = Scan(x) <num_scan_inputs = 2, body = BODY>", "scans [2] inputs of 1"),
        ("y = Scan(x, two) <num_scan_inputs = 2, body = PAIRS>", "differ in length"),
        ("y = If(x) <then_branch = SIDE, else_branch = SIDE>", "condition is f32 [n]"),
    ],
)
def test_a_malformed_node_is_an_error_that_names_it(tmp_path, node, cause):
    body = "b (int64 i, bool c, float[n] v) => (bool d, float[n] w) { d = Not(c) w = Neg(v) }"
    node = node.replace("BODY", body).replace("SIDE", "s () => (float[n] w) { w = Neg(x) }")
    node = node.replace("PAIRS", "p (float a, float b) => (float sum) { sum = Add(a, b) }")
    text = f"g (float[n] x) => (float[n] y) {{ {node} }}"
    with fails("node 'y'", cause):
        path = save_text(tmp_path, text, yes=True, three=3, two=sample(2))
        run(braze.load(path, "cpu"), x=sample(3))


FRONT = """
g (float[n] x, int64[m] ends) => (float[?] y) {
  start = Constant<value_ints = [0]>()
  end = ReduceMax(ends)
  front = Slice(x, start, end)
  y = Exp(front)
}
"""

RECURRENT = """
g (float[steps, batch, 3] x) => (float[?, ?, ?, ?] y) {
  y = LSTM<hidden_size = 2>(x, w, r)
}
"""


@pytest.mark.parametrize(
    ("text", "calls"),
    [
        (POSITIVE, [{"x": np.float32([[1, 2, 3], [4, 5, 6]]) - low} for low in (0, 5, 9)]),
        (HALVING, [{"x": np.float32([3, 100, -7]), "most": most} for most in (1000, 1, 0)]),
        (RECURRENT, [{"x": sample(5, 4, 3)}, {"x": sample(1, 1, 3)}]),
        (FRONT, [{"x": sample(12), "ends": [end]} for end in (3, -2, 20)]),
    ],
)
@pytest.mark.usefixtures("no_earlier_compiles")
def test_a_bundle_holds_the_kernels_of_every_region(tmp_path, device, text, calls):
    path = save_text(tmp_path, text, w=sample(1, 8, 3), r=sample(1, 8, 2))
    assert braze.compile_bundle(path, device.architecture, tmp_path / "model.brz").unplanned == 0
    bundle, before = braze.load(tmp_path / "model.brz", device), braze.stats()
    results = [run(bundle, **call) for call in calls]
    after = braze.stats()
    assert (after.compiles, after.cache_hits) == (before.compiles, before.cache_hits)

    session = open_session(path)
    for call, result in zip(calls, results, strict=True):
        inputs = {name: np.asarray(value) for name, value in call.items()}
        for actual, expected in zip(result, session.run(None, inputs), strict=True):
            np.testing.assert_allclose(actual, expected, 1e-5, 1e-5, strict=True)


@pytest.mark.usefixtures("no_earlier_compiles")
def test_a_bundle_keeps_the_regions_that_only_a_call_could_plan(tmp_path):
    text = """
    g (float[n, 3] x, int64[m] axes) => (float[?] y) {
      axis = ReduceMax(axes)
      y = ReduceSum<keepdims = 0>(x, axis)
    }"""
    program = braze.load(save_text(tmp_path, text), "cpu")
    assert program.save(tmp_path / "model.brz").unplanned > 0
    run(program, x=sample(4, 3), axes=[0, 1])
    assert program.save(tmp_path / "model.brz").unplanned == 0

    bundle, before = braze.load(tmp_path / "model.brz", "cpu"), braze.stats()
    assert_same(run(bundle, x=np.ones((7, 3), "f"), axes=[1])[0], np.full(7, 3, "f"))
    assert (braze.stats().compiles, braze.stats().cache_hits) == (
        before.compiles,
        before.cache_hits,
    )


def loop_of(body, ports="float[?] y", start="x", scanned=""):
    """A model that takes `count` steps of `body`, from `v` to `next`."""
    return f"""
    g (float[n] x, int64 count) => ({ports}) {{
      y{", all" if scanned else ""} = Loop(count, yes, {start})
          <body = b (int64 i, bool c, v) => (bool again, next{scanned}) {{
        again = Identity(c)
        {body}
      }}>
    }}"""


def test_a_fault_behind_control_flow_is_found_at_load(tmp_path):
    after = POSITIVE.replace("Sqrt(kept)", "Softmax<axis = 3>(kept)")
    inside = loop_of("next = Softmax<axis = 3>(v)")
    for text in after, inside:
        with fails("(Softmax)", "axis 3"):
            braze.load(save_text(tmp_path, text, yes=True), "cpu")


def test_a_program_with_a_loop_knows_its_shapes_and_kernels_before_a_run(tmp_path):
    program = braze.load(
        save_text(tmp_path, RECURRENT, w=sample(1, 8, 3), r=sample(1, 8, 2)), "cpu"
    )
    assert list(program.outputs[0].shape) == ["steps", "1", "batch", "2"]
    assert program.kernel_count > 1


def test_a_carried_value_may_change_its_rank(tmp_path, device):
    text = loop_of("next = Add(v, x)", start="zero")
    program = braze.load(save_text(tmp_path, text, yes=True, zero=np.float32(1)), device)
    x = np.float32([1, 2])
    for count, expected in (3, 1 + 3 * x), (1, 1 + x), (0, np.array(1, "f")):
        assert_same(run(program, x=x, count=count)[0], expected)


def test_a_loop_of_no_steps_collects_what_the_file_declares(tmp_path, device):
    text = loop_of(
        "next = Neg(v) seen = Abs(v)", "float[n] y, float[?, ?] all", "x", ", float[n] seen"
    )
    program = braze.load(save_text(tmp_path, text, yes=True), device)
    assert [run(program, x=sample(3), count=n)[1].shape for n in (2, 0)] == [(2, 3), (0, 0)]


def test_branches_may_differ_in_rank_and_be_invalid_for_other_calls(tmp_path, device):
    text = """
    g (float[n] x, float[m] w) => (y) {
      total = ReduceSum<keepdims = 0>(x)
      positive = Greater(total, zero)
      chosen = If(positive) <
        then_branch = t () => (sum) { sum = Add(x, w) },
        else_branch = e () => (column) { column = Unsqueeze(x, one) }>
      y = Neg(chosen)
    }"""
    path = save_text(tmp_path, text, zero=np.float32(0), one=[1])
    x = np.float32([1, 2, 3])
    program = braze.load(path, device)
    for _ in range(2):
        assert_same(run(program, x=x, w=x)[0], -2 * x)
        assert_same(run(program, x=x, w=x[:1])[0], -1 - x)
        assert_same(run(program, x=-x, w=x[:2])[0], x[:, None])
        with fails("(If)", "(Add)", "[3]", "[2]"):
            run(program, x=x, w=x[:2])
        program.save(tmp_path / "model.brz")
        program = braze.load(tmp_path / "model.brz", device)


def test_a_scan_with_guards_in_its_body_places_its_outputs(tmp_path, device):
    text = """
    g (float[t, n] x, float[m] w) => (float[?, ?] y) {
      y = Scan(x) <num_scan_inputs = 1, scan_output_axes = [1], scan_output_directions = [1],
          body = s (float[n] row) => (float[?] sum) { sum = Add(row, w) }>
    }"""
    calls = [{"x": sample(4, n), "w": sample(m)} for n, m in ((3, 3), (1, 5), (3, 1))]
    assert_agrees(save_text(tmp_path, text), device, *calls)


def chain_of_slices(count):
    """Each step keeps as much of x as an element of `ends` says, which may be from its end."""
    steps = "".join(
        f"""
      end{i} = Gather(data, at{i})
      part{i} = Slice(x{i}, start, end{i})
      total{i} = ReduceSum(part{i})
      x{i + 1} = Add(x0, total{i})"""
        for i in range(count)
    )
    text = f"g (float[n] x0, int64[m] data) => (float[n] x{count}) {{ {steps} }}"
    return text, {"start": [0], **{f"at{i}": [i] for i in range(count)}}


def test_guards_that_data_breaks_add_their_plans_and_do_not_multiply_them(tmp_path):
    text, weights = chain_of_slices(4)
    ends = [[(3, -2, 50)[call // 3**i % 3] for i in range(4)] for call in range(81)]
    calls = [{"x0": sample(6) / 8, "data": data} for data in ends]
    program = assert_agrees(save_text(tmp_path, text, **weights), "cpu", *calls)
    assert program.save(tmp_path / "model.brz").plans < len(calls)


def test_a_bundle_plans_a_region_again_for_a_call_that_it_did_not_foresee(tmp_path):
    text, weights = chain_of_slices(2)
    path = save_text(tmp_path, text, **weights)
    braze.load(path, "cpu").save(tmp_path / "model.brz")
    call = {"x0": sample(6), "data": np.int64([-40, -(2**63)])}
    expected = open_session(path).run(None, call)[0]
    assert_same(run(braze.load(tmp_path / "model.brz", "cpu"), **call)[0], expected)


def test_a_recurrent_layer_takes_a_precision(tmp_path, device):
    text = "g (float[t, 2, 16] x) => (float[?, ?, ?, ?] y) { y = RNN<hidden_size = 16>(x, w, r) }"
    # The input's matmul is exact, so only the loop's can differ.
    path = save_text(tmp_path, text, w=np.eye(16, dtype="f")[None], r=sample(1, 16, 16) / 8)
    x = np.round(sample(5, 2, 16) * 4) / 4
    exact = run(braze.load(path, device), x=x)[0]
    narrow = run(braze.load(path, device, precision=braze.bf16), x=x)[0]
    assert 1e-4 < np.abs(narrow - exact).max() < 3e-2


@pytest.mark.usefixtures("no_earlier_compiles")
def test_warming_up_covers_a_body_that_zeros_do_not_reach(tmp_path, device):
    program = braze.load(save_text(tmp_path, HALVING), device)
    program.warm_up({"n": (1, 300)})
    before = braze.stats().compiles
    for count in 1, 17, 300:
        assert len(run(program, x=np.full(count, 100, "f"), most=50)[1]) == 7
    assert braze.stats().compiles == before


def test_warming_up_ends_a_loop_that_zeros_would_not(tmp_path):
    text = HALVING.replace("Greater", "Less").replace("Loop(most", 'Loop(""')
    braze.load(save_text(tmp_path, text), "cpu").warm_up({"n": 4})


def test_a_bundle_of_the_first_release_with_control_flow_still_opens():
    """It is HALVING, and is never made again."""
    program = braze.load(ROOT / "tests/python/bundles/format1_loop.brz", "cpu")
    y, peaks = run(program, x=np.float32([4, 2]), most=9)
    assert (y.tolist(), peaks.tolist()) == ([1, 0.5], [2, 1])


BAGS = """g (int64[n] indices, float[n] weights, int64[b] starts, int64[b] ends) => (float[] y) {
    count = Size(starts)  yes = Constant<value = bool {1}>()
    y = Loop(count, yes) <body = step (int64 i, bool go) => (bool on, float[3] bag) {
        first = Gather(starts, i)  last = Gather(ends, i)  axis = Constant<value = int64[1] {0}>()
        start = Unsqueeze(first, axis)  end = Unsqueeze(last, axis)
        own = Slice(indices, start, end, zero)  rows = Gather(table, own)
        shares = Slice(weights, start, end, zero)  column = Unsqueeze(shares, one)
        scaled = Mul(rows, column)  bag = %s  on = Cast<to = 9>(yes) }> }"""


@pytest.mark.parametrize(
    "bag",
    [
        "ReduceSum<keepdims = 0>(scaled, zero)",
        "ReduceMean<keepdims = 0>(rows, zero)",
        "ReduceMax<keepdims = 0>(rows, zero)",
    ],
)
def test_the_bags_of_an_embedding_are_reduced_at_once(tmp_path, device, bag):
    table = np.arange(30, dtype=np.float32).reshape(10, 3) - 20
    path = save_text(tmp_path, BAGS % bag, table=table, zero=[0], one=[1])
    given = {"indices": [3, -1, 0, 3, 7, 9, 2], "weights": np.arange(7, dtype=np.float32)}
    # These overlap, are empty or reversed, and count from the end or reach past it.
    starts, ends = [0, 2, 2, 5, -3, 1], [2, 2, 6, 1, 99, -1]
    calls = [given | {"starts": starts * times, "ends": ends * times} for times in (1, 50)]
    assert assert_agrees(path, device, *calls).kernel_count < 20
