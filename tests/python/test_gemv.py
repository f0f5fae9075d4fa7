"""Matmuls of a few rows on GPUs, with the work before and after them."""

import numpy as np
import pytest

import braze
from onnx_support import open_session, run, save_text
from support import assert_same, fails, sample

pytestmark = [
    pytest.mark.usefixtures("no_spare_variants"),
    pytest.mark.parametrize(
        "device", ["opencl", pytest.param("cuda", marks=pytest.mark.gpu)], indirect=True
    ),
]

TYPES = {np.float16: "float16", np.float32: "float"}


def assert_agrees_in(kernels, path, device, *calls):
    program, session = braze.load(path, device), open_session(path)
    for call in calls:
        for actual, expected in zip(run(program, **call), session.run(None, call), strict=True):
            error = 1e-5 if expected.dtype == np.float32 else 3e-3
            np.testing.assert_allclose(actual, expected, 0, error * np.abs(expected).max())
        assert program.kernel_count == kernels


@pytest.mark.parametrize(
    ("dtype", "k", "n", "transposed"),
    [(np.float16, 200, 72, 0), (np.float32, 2500, 67, 1), (np.float32, 68, 1000, 1)],
)
def test_a_norm_a_matmul_and_its_epilogue_are_one_kernel(tmp_path, device, dtype, k, n, transposed):
    kind = TYPES[dtype]
    text = f"""
    g ({kind}[m, {k}] x, {kind}[m, {k}] skip) => ({kind}[m, {n}] y, {kind}[m, {k}] total) {{
      total = Add(x, skip)
      normed = LayerNormalization(total, gain, shift)
      product = Gemm<transB = {transposed}>(normed, w, bias)
      y = Relu(product)
    }}"""
    weights = {"gain": sample(k), "shift": sample(k, seed=1), "bias": sample(n)}
    weights["w"] = sample(*((n, k) if transposed else (k, n))) / k**0.5
    path = save_text(tmp_path, text, **{name: w.astype(dtype) for name, w in weights.items()})
    calls = [
        {"x": sample(m, k, dtype=dtype), "skip": sample(m, k, dtype=dtype, seed=1)}
        for m in (1, 3, 10)
    ]
    assert_agrees_in(1, path, device, *calls)


@pytest.mark.parametrize(
    ("bits", "block", "zeros"),
    [(4, 32, None), (4, 16, np.uint8), (4, 64, np.float32), (8, 32, None)],
)
def test_packed_weights_are_decoded_as_they_are_read(tmp_path, device, bits, block, zeros):
    k, n, random = 384, 70, np.random.default_rng(0)
    text = f"""
    g (float[m, {k}] gate, float[m, {k}] up) => (float[m, {n}] y) {{
      active = Sigmoid(gate)
      x = Mul(active, up)
      y = com.microsoft.MatMulNBits<K = {k}, N = {n}, bits = {bits}, block_size = {block}>(
          x, codes, scales {", zeros" if zeros else ""})
    }}"""
    weights = {
        "codes": random.integers(256, size=(n, k // block, block * bits // 8), dtype=np.uint8)
    }
    weights["scales"] = sample(n * k // block)
    if zeros == np.uint8:
        weights["zeros"] = random.integers(256, size=n * k // block // 2, dtype=np.uint8)
    elif zeros:
        weights["zeros"] = 8 + sample(n * k // block, seed=1)
    rows = 2 if zeros else 1
    call = {"gate": sample(rows, k), "up": sample(rows, k, seed=1)}
    assert_agrees_in(1, save_text(tmp_path, text, **weights), device, call)


@pytest.mark.parametrize(("parts", "transposed"), [(2, 0), (3, 1)])
def test_gates_are_computed_where_their_sums_are(tmp_path, device, parts, transposed):
    k, n = 64, 40 * parts
    text = f"""
    g (float[m, {k}] x) => (float[m, 40] y) {{
      all = Gemm<transB = {transposed}>(x, w, bias)
      {", ".join("abc"[:parts])} = Split<axis = 1, num_outputs = {parts}>(all)
      gate = Sigmoid(a)
      gated = Mul(gate, b)
      y = Add(gated, {"abc"[parts - 1]})
    }}"""
    w = sample(*((n, k) if transposed else (k, n))) / 8
    path = save_text(tmp_path, text, w=w, bias=sample(n))
    assert_agrees_in(1, path, device, *({"x": sample(m, k)} for m in (1, 6)))


ROTATIONS = {
    "halves": """
      low, high = Split<axis = 3, num_outputs = 2>(keys)
      negated = Neg(high)
      turned = Concat<axis = 3>(negated, low)
      sines = Mul(turned, angles)
      rotated = Add(keys, sines)""",
    "operator": "rotated = com.microsoft.RotaryEmbedding(keys, start, cosines, sines)",
    "front": """rotated = com.microsoft.RotaryEmbedding<rotary_embedding_dim = 16, num_heads = 2>(
        keys, start, cosines, sines)""",
}


@pytest.mark.parametrize("rotation", ROTATIONS)
def test_a_rotation_and_a_cache_write_join_the_matmul_before_them(tmp_path, device, rotation):
    text = f"""
    g (float[b, s, 64] x, float[b, 2, p, 32] past)
        => (float[b, 2, ?, 32] present, float[b, 2, 1, 32] y) {{
      normed = LayerNormalization(x, gain)
      product = MatMul(normed, w)
      split = Reshape(product, heads)
      keys = Transpose<perm = [0, 2, 1, 3]>(split)
      {ROTATIONS[rotation]}
      present = Concat<axis = 2>(past, rotated)
      y = ReduceSum(present, two)
    }}"""
    weights = {"gain": sample(64), "w": sample(64, 64) / 8, "heads": [0, 0, 2, 32], "two": [2]}
    if rotation == "halves":
        weights["angles"] = sample(32)
    else:
        cosines, sines = sample(2, 8, 8 if rotation == "front" else 16)
        weights |= {"start": [1], "cosines": cosines, "sines": sines}
    path = save_text(tmp_path, text, **weights)
    request, session = braze.load(path, device).decoding(8, batch=2), open_session(path)

    past = np.zeros((2, 2, 0, 32), np.float32)
    for count in 3, 1, 1:
        x = sample(2, count, 64, seed=past.shape[2])
        past, y = session.run(None, {"x": x, "past": past})
        before = braze.stats().launches
        np.testing.assert_allclose(run(request, x=x)[0], y, 1e-4, 1e-4)
    assert braze.stats().launches - before == 2


def test_a_scatter_of_a_result_into_itself_waits_for_all_of_it(tmp_path, device):
    text = """
    g (float[m, 64] x, int64[m, 512] places) => (float[m, 512] y) {
      product = MatMul(x, w)
      negated = Neg(product)
      y = ScatterElements<axis = 1>(negated, places, product)
    }"""
    call = {"x": sample(1, 64), "places": np.arange(512)[None, ::-1].copy()}
    assert_agrees_in(2, save_text(tmp_path, text, w=sample(64, 512)), device, call)


def test_an_epilogue_that_reads_the_first_operand_waits_for_all_of_it(tmp_path, device):
    text = """
    g (float[m, 64] x, float[64, 64] w) => (float[m, 64] y) {
      h = Softmax(x)
      product = MatMul(h, w)
      y = Add(product, h)
    }"""
    call = {"x": sample(1, 64), "w": sample(64, 64)}
    assert_agrees_in(2, save_text(tmp_path, text), device, call)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_scatter_shares_a_launch_with_the_work_before_it(device, axis):
    places, rows = ("n, 1", "n") if axis == 0 else ("1, 16", 16)
    text = f"""braze graph 1 dim n
      input x: f32[n, 16]  input data: f32[16, 16]
      input places: i64[{places}]  input updates: f32[{rows}, 16]
      output y = -x  output z = scatter(data, places, updates * 2, {axis})"""
    program = braze.load(text.encode(), device)
    x, data, updates = sample(3, 16, 16)
    places = np.expand_dims(np.arange(16) * 5 % 16, 1 - axis)
    y, z = run(program, x=x, data=data, places=places, updates=updates)
    expected = np.empty_like(data)
    np.put_along_axis(expected, places, updates * 2, axis)
    assert_same([y, z], np.array([-x, expected]))
    assert program.kernel_count <= 2 + axis

    with fails("index 16 is out of range"):
        run(program, x=x, data=data, places=places + 1, updates=updates)


def test_packed_matmuls_of_one_operand_are_merged(tmp_path, device):
    random, weights, nodes = np.random.default_rng(0), {}, ""
    for name, n in ("y", 64), ("z", 72):
        weights[f"{name}_codes"] = random.integers(256, size=(n, 4, 16), dtype=np.uint8)
        weights[f"{name}_scales"] = sample(n * 4)
        nodes += f"""{name} = com.microsoft.MatMulNBits
            <K = 128, N = {n}, bits = 4, block_size = 32>(x, {name}_codes, {name}_scales)"""
    text = f"g (float[m, 128] x) => (float[m, 64] y, float[m, 72] z) {{ {nodes} }}"
    # Only a device with a library for matmuls merges them.
    kernels = 1 if device.name.startswith("cuda") else 2
    assert_agrees_in(kernels, save_text(tmp_path, text, **weights), device, {"x": sample(1, 128)})
