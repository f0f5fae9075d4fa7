import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx import helper

import braze
from braze import ErrorKind
from support import (
    LFS_POINTER,
    add_model,
    assert_same,
    copy_model,
    fails,
    port,
    run_python,
    sample,
    save_model,
)

X, Y = sample(2, 4), sample(2, 4, seed=1)


@pytest.fixture(scope="module")
def add(tmp_path_factory, device):
    return braze.load(add_model(tmp_path_factory.mktemp("add")), device=device.name)


def test_the_cpu_is_the_first_device():
    assert str(braze.devices()[0]) == "cpu"
    assert {braze.devices()[0]} == {braze.Device("cpu")}


def test_an_unknown_device_lists_those_that_exist(tmp_path):
    with fails("abacus", "cpu", kind=ErrorKind.not_found):
        braze.load(add_model(tmp_path), "abacus")


def test_describes_itself(add, device):
    assert [(each.name, each.dtype) for each in add.inputs] == [("x", braze.f32), ("y", braze.f32)]
    assert add.inputs[1].shape == ["2", "4"]
    assert [each.name for each in add.outputs] == ["z"]
    assert (add.device, add.kernel_count) == (device, 1)


def test_a_symbolic_size_broadcasts_matches_or_fails(add):
    for rows in (1, 2, 1):
        assert_same(add.run({"x": X[:rows], "y": Y})["z"].numpy(), X[:rows] + Y)
    with fails("[3, 4]", "[2, 4]"):
        add.run({"x": sample(3, 4), "y": Y})
    assert_same(add.run({"x": X, "y": Y})["z"].numpy(), X + Y)


def test_counts_launches(add):
    before = braze.stats().launches
    add.run({"x": X, "y": Y})
    assert braze.stats().launches > before


@pytest.mark.parametrize(
    ("inputs", "phrases"),
    [
        ({"x": X}, ["'y'"]),
        ({"x": X, "y": Y, "w": Y}, ["'w'"]),
        ({"x": X, "y": Y.astype(np.float64)}, ["'y'", "f32", "f64"]),
        ({"x": X[0], "y": Y}, ["'x'", "[4]"]),
        ({"x": sample(2, 5), "y": Y}, ["'x'", "[2, 5]"]),
        ({"x": "text", "y": Y}, ["'x'", "str"]),
        ([X, Y], ["mapping", "list"]),
    ],
    ids=["missing", "unknown", "type", "rank", "size", "no array", "no names"],
)
def test_a_wrong_input_is_named(add, inputs, phrases):
    with pytest.raises(braze.Error) as caught:
        add.run(inputs)
    assert all(phrase in str(caught.value) for phrase in phrases), caught.value


def test_writes_into_a_given_output(add, device):
    z = device.zeros((2, 4), braze.f32)
    assert add.run({"x": X, "y": Y}, {"z": z})["z"].address == z.address
    assert_same(z.numpy(), X + Y)


def test_a_given_output_must_be_writable_and_fit(add, device):
    with fails("'z'", "read-only"):
        add.run({"x": X, "y": Y}, {"z": np.broadcast_to(X, (2, 4))})
    with fails("'z'", "[1, 4]"):
        add.run({"x": X, "y": Y}, {"z": device.zeros((1, 4), braze.f32)})


def test_a_given_output_may_be_an_input_but_overlaps_nothing_else(tmp_path):
    memory = sample(12)
    before, (a, b, c) = memory.copy(), memory.reshape(3, 4)
    program = braze.load(copy_model(tmp_path, {"x": a, "y": b}), "cpu")
    inputs = {"x": a, "y": b}

    with fails("output 'y_out' overlaps output 'x_out'"):
        program.run({"x": a.copy(), "y": b.copy()}, {"x_out": c, "y_out": memory[5:9]})
    with fails("output 'x_out' overlaps input 'y'"):
        program.run(inputs, {"x_out": memory[7:11]})
    with fails("output 'x_out' overlaps input 'x'"):
        program.run({"x": a[::-1], "y": b}, {"x_out": a})

    program.run(inputs, {"x_out": b, "y_out": a})
    assert_same(memory.reshape(3, 4), before.reshape(3, 4)[[1, 0, 2]])


def test_outputs_keep_the_order_of_the_model(tmp_path):
    nodes = [helper.make_node("Neg", ["x"], ["b"]), helper.make_node("Abs", ["x"], ["a"])]
    outputs = [port("b", None), port("a", None)]
    path = save_model(tmp_path / "two.onnx", nodes, [port("x", [2, 4])], outputs)
    assert list(braze.load(path, "cpu").run({"x": X})) == ["b", "a"]


def test_threads_share_a_program(add):
    def work(seed):
        x = sample(1 + seed % 2, 4, seed=seed)
        assert_same(add.run({"x": x, "y": Y})["z"].numpy(), x + Y)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(200)))


def test_other_threads_go_on_during_a_call(tmp_path):
    """Python is told never to switch threads, so the other runs only where Braze lets it."""
    path, steps = add_model(tmp_path), []
    program = braze.load(path, "cpu")
    calls = [lambda: braze.load(path, "cpu"), lambda: program.run({"x": X, "y": Y})]

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        for call in calls:
            gate = threading.Event()
            other = threading.Thread(target=lambda g=gate, c=call: g.wait() and steps.append(c))
            other.start()
            gate.set()
            assert any(call() and call in steps for _ in range(100_000))
            other.join()
    finally:
        sys.setswitchinterval(interval)


def test_a_missing_foreign_or_cut_off_model_is_named(tmp_path):
    with fails("none.onnx", kind=ErrorKind.not_found):
        braze.load(tmp_path / "none.onnx", "cpu")

    whole = add_model(tmp_path).read_bytes()
    for content in (b"", b"<html>Not found</html>\n", b"\x89PNG\r\n\x1a\n\xff", whole[:60]):
        (tmp_path / "bad.onnx").write_bytes(content)
        with fails("bad.onnx"):
            braze.load(tmp_path / "bad.onnx", "cpu")

    for name in ("pointer.onnx", "pointer.brz", "pointer.braze"):
        (tmp_path / name).write_bytes(LFS_POINTER)
        with fails(name, "Git LFS pointer"):
            braze.load(tmp_path / name, "cpu")


def test_unsupported_operators_are_listed_at_once(tmp_path):
    nodes = [
        helper.make_node("Frobnicate", ["x"], ["a"]),
        helper.make_node("Relu", ["a"], ["b"]),
        helper.make_node("Twiddle", ["b"], ["y"], domain="com.example"),
    ]
    path = save_model(tmp_path / "odd.onnx", nodes, [port("x", [1])], [port("y", None)])
    with fails("Frobnicate", "Twiddle", kind=ErrorKind.unsupported):
        braze.load(path, "cpu")


def test_an_error_crosses_between_processes():
    error = pickle.loads(pickle.dumps(braze.Error("why", ErrorKind.compile)))
    assert (type(error), str(error), error.kind) == (braze.Error, "why", ErrorKind.compile)


def test_importing_loads_no_framework_and_no_driver():
    script = "import sys, braze; print(*sys.modules); print(open('/proc/self/maps').read())"
    loaded = run_python("-c", script)
    for name in ("numpy", "torch", "cupy", "jax", "libcuda", "libOpenCL", "libLLVM"):
        assert name not in loaded.split() and f"/{name}" not in loaded


FORK = """
import multiprocessing, sys
import numpy as np
import braze

def work(device):
    x = np.ones((2048, 1024), np.float32)
    total = braze.jit(lambda x: (x + 1).sum(1))(braze.Device(device).tensor(x))
    return float(total.numpy().sum())

if sys.argv[2] == "used":
    work(sys.argv[1])
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(pool.map_async(work, [sys.argv[1]] * 2).get(120))
"""


def test_a_child_forked_after_the_import_works(device):
    assert run_python("-c", FORK, device, "imported") == f"{[2.0**22] * 2}\n"


def test_a_child_forked_after_using_the_cpu_works():
    assert run_python("-c", FORK, "cpu", "used") == f"{[2.0**22] * 2}\n"
