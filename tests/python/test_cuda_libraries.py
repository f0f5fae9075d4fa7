"""What Braze and NVIDIA's libraries remember of each shape."""

import os
import time
from pathlib import Path

import numpy as np
import pytest

import braze
from onnx_support import save_text
from support import sample


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


@pytest.mark.parametrize(
    ("node", "weights", "count"),
    [("Conv(x, w)", (32, 32, 7), 600), ("MatMul(t, w)", (32, 32), 10_000)],
    ids=["cuDNN", "cuBLASLt"],
)
@pytest.mark.usefixtures("no_spare_variants")
def test_the_hosts_memory_stays_flat_at_ever_new_lengths(tmp_path, cuda, node, weights, count):
    """The first half fills the caches, which hold 256 convolutions and 8,192 matmuls."""
    text = f"""g (float[1, 32, n] x) => (float[?, ?, ?] y) {{
      t = Transpose<perm = [0, 2, 1]>(x)
      y = {node}
    }}"""
    program = braze.load(save_text(tmp_path, text, w=sample(*weights)), cuda)

    def bytes_after(lengths):
        for length in lengths:
            program.run({"x": cuda.zeros([1, 32, length], braze.f32)})["y"].wait()
        return resident_bytes()

    settled = bytes_after(range(30_000, 30_000 + 2 * count, 2))
    assert bytes_after(range(30_001, 30_000 + 2 * count, 2)) - settled < 32 << 20


def test_a_compiled_tile_serves_while_a_better_one_compiles(tmp_path, cuda, options):
    if cuda.architecture != "sm_90":
        pytest.skip("only sm_90 has tiles that come before the libraries")
    options(variants=braze.Variants.background)
    w = (sample(512, 512) / 16).astype(np.float16)
    text = "g (float16[m, 512] x) => (float16[m, 512] y) { y = MatMul(x, w) }"
    program = braze.load(save_text(tmp_path, text, w=w), cuda)

    def launches_for(rows):
        """They do not count a library's calls."""
        x, before = sample(rows, 512, dtype=np.float16), braze.stats().launches
        y = program.run({"x": x})["y"].numpy()
        np.testing.assert_allclose(y, x.astype(np.float32) @ w, 1e-2, 1e-2)
        return braze.stats().launches - before

    deadline = time.monotonic() + 60
    while launches_for(100) == 0:
        assert time.monotonic() < deadline
        time.sleep(0.05)
    assert launches_for(3000) > 0
