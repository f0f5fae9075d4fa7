"""Products with their biases, and calls that are replayed."""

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
def replaying():
    before, options = braze.options(), braze.options()
    options.replay, options.variants = True, braze.Variants.wait
    braze.set_options(options)
    yield
    braze.set_options(before)


def test_sibling_products_and_their_biases_are_one_call(layers, cuda):
    calls = [{"ids": np.arange(count) % 50} for count in (1, 0, 300)]
    assert assert_agrees(layers, cuda, *calls, error=1e-4).kernel_count == 5


def test_a_replay_reads_new_inputs_and_fails_alone(layers, device, replaying):
    program = braze.load(layers, device)
    expected = run(program, ids=np.arange(50))[0]

    def serve(start):
        for step in range(30):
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
