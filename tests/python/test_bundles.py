"""Bundles, `braze compile`, and models in memory."""

import contextlib
import json
import os
import pty
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import braze
from support import ROOT, add_model, assert_same, fails, port, run_python, sample, save_model

WEIGHTS = np.arange(-60, 60, dtype=np.float32).reshape(4, 30)
TEXT = """braze graph 1
dim n
input x: f32[n]
output y = x * 2
"""

# Prints what a process with no disk cache needed to run a bundle on some inputs.
RUN_ALONE = """
import json, os, sys
os.environ["BRAZE_CACHE_SIZE"] = "0"
import braze, numpy
program = braze.load(sys.argv[1], sys.argv[2])
calls = json.loads(sys.argv[3])
results = [program.run({k: numpy.ones(s, "f") for k, s in call.items()}) for call in calls]
maps = open("/proc/self/maps").read()
print(json.dumps({
    "sums": [float(next(iter(result.values())).numpy().sum()) for result in results],
    "compiles": braze.stats().compiles + braze.stats().compile_waits,
    "compilers": [name for name in ("libLLVM", "libnvrtc") if name in maps],
}))
"""


@pytest.fixture(autouse=True)
def _work_in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("twice.braze").write_text(TEXT)


def layer(path="layer.onnx"):
    """y = relu(x[batch, 4] @ WEIGHTS)"""
    nodes = [helper.make_node("MatMul", ["x", "w"], ["h"]), helper.make_node("Relu", ["h"], ["y"])]
    weights = [numpy_helper.from_array(WEIGHTS, "w")]
    return save_model(path, nodes, [port("x", ["batch", 4])], [port("y", None)], weights)


def check_layer(program, batch=3):
    x = np.round(sample(batch, 4) * 9)
    assert_same(program.run({"x": x})["y"].numpy(), np.maximum(x @ WEIGHTS, 0))


def run_alone(bundle, device, *calls):
    return json.loads(run_python("-c", RUN_ALONE, bundle, device, json.dumps(calls)))


def command(line, **options):
    options.setdefault("stderr", subprocess.PIPE)
    words = ["braze", *line.split()]
    return subprocess.run(words, stdout=subprocess.PIPE, text=True, timeout=300, **options)


def report(line):
    result = command(f"{line} --json")
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)


def test_a_saved_program_runs_at_every_shape_without_a_compiler(device):
    summary = braze.load(layer(), device).save("layer.brz")
    assert summary.bytes == os.path.getsize("layer.brz") and summary.binaries > 0
    os.remove("layer.onnx")

    batches = [0, 1, 7, 5000]
    found = run_alone("layer.brz", device, *({"x": [batch, 4]} for batch in batches))
    row = float(np.maximum(WEIGHTS.sum(0), 0).sum())
    assert found == {"sums": [row * batch for batch in batches], "compiles": 0, "compilers": []}

    program = braze.load("layer.brz", device)
    check_layer(program)
    assert [(p.name, p.dtype, p.shape) for p in program.inputs + program.outputs] == [
        ("x", braze.f32, ["batch", "4"]),
        ("y", braze.f32, ["batch", "30"]),
    ]


def test_a_bundle_has_plans_for_sizes_that_broadcast(device, tmp_path):
    target = device.architecture
    assert report(f"compile {add_model(tmp_path)} --target {target} -o add.brz")["plans"] == 2
    found = run_alone("add.brz", device, *({"x": [n, 4], "y": [2, 4]} for n in (1, 2)))
    assert found == {"sums": [16, 16], "compiles": 0, "compilers": []}
    with fails("[3, 4]", "[2, 4]"):
        braze.load("add.brz", device).run({"x": sample(3, 4), "y": sample(2, 4)})


def test_a_bundle_keeps_the_plans_that_calls_have_needed(device):
    nodes = [helper.make_node("ReduceSum", ["x", "axes"], ["y"], keepdims=0)]
    inputs = [port("x", [2, 3]), port("axes", [1], np.int64)]
    program = braze.load(save_model("sum.onnx", nodes, inputs, [port("y", None)]), device)
    assert program.save("sum.brz").plans == 0

    x = np.round(sample(2, 3) * 9)
    program.run({"x": x, "axes": np.array([0])})
    assert program.save("sum.brz").plans == 1
    for axis in (0, 1):
        y = braze.load("sum.brz", device).run({"x": x, "axes": np.array([axis])})["y"]
        assert_same(y.numpy(), x.sum(axis))


def test_opencl_binaries_are_saved_for_their_driver(opencl):
    assert report("compile twice.braze --device opencl --dim n=5 -o a.brz")["binaries"] > 0
    found = run_alone("a.brz", opencl, {"x": [5]})
    assert (found["sums"], found["compiles"]) == ([10], 0)


def test_a_bundle_for_another_target_is_compiled_again_from_its_graph():
    found = report(f"compile {layer()} --target aarch64 --dim batch=1..64 -o arm.brz")
    assert found["target"] == "aarch64" and found["binaries"] > 0
    # A relocatable ELF object for AArch64.
    assert b"\x7fELF\x02\x01\x01" + bytes(9) + b"\x01\x00\xb7\x00" in Path("arm.brz").read_bytes()
    os.remove("layer.onnx")
    check_layer(braze.load("arm.brz", "cpu"))

    report("compile arm.brz --device cpu -o arm.brz")
    assert run_alone("arm.brz", "cpu", {"x": [64, 4]})["compiles"] == 0
    with fails("batch", "65"):
        check_layer(braze.load("arm.brz", "cpu"), 65)


def test_external_weights_go_into_the_bundle_once():
    onnx.save(onnx.load(layer()), "m.onnx", save_as_external_data=True, size_threshold=0)
    braze.load("m.onnx", "cpu").save("m.brz")
    with fails("memory", "by its path"):
        braze.load(Path("m.onnx").read_bytes(), "cpu")

    contents = Path("m.brz").read_bytes()
    for file in Path().iterdir():
        file.unlink()
    assert contents.count(WEIGHTS.tobytes()) == 1
    check_layer(braze.load(contents, "cpu"))
    check_layer(braze.load(contents, "cpu", dims={"batch": 3}))


@pytest.mark.parametrize("kind", [bytes, bytearray, memoryview])
def test_models_load_from_memory(kind):
    check_layer(braze.load(kind(Path(layer()).read_bytes()), "cpu"))
    y = braze.load(kind(TEXT.encode()), "cpu").run({"x": np.ones(3, "f")})["y"]
    assert y.numpy().tolist() == [2, 2, 2]
    with fails("memory"):
        braze.load(kind(b""), "cpu")


def test_ranges_are_promises_that_calls_must_keep():
    program = braze.load(layer(), "cpu", dims={"batch": (2, 8, 2)})
    check_layer(program, 4)
    for batch in (0, 3, 10):
        with fails("batch", str(batch)):
            check_layer(program, batch)
    with fails("'bacth'", "it has batch", kind=braze.ErrorKind.not_found):
        braze.load("layer.onnx", "cpu", dims={"bacth": 1})
    with fails("(min, max)"):
        braze.load("layer.onnx", "cpu", dims={"batch": (1,)})


def test_a_damaged_bundle_is_refused():
    braze.compile_bundle("twice.braze", "x86-64", "a.brz", dims={"n": 1})
    whole = Path("a.brz").read_bytes()
    spots = [*range(40), *range(40, len(whole), 97), len(whole) - 1]
    damaged = [whole[:at] for at in spots if at > 0] + [
        whole + b"\0",
        whole.replace(b"\r\n", b"\n"),
    ]
    damaged += [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in spots]
    for contents in damaged:
        Path("b.brz").write_bytes(contents)
        with pytest.raises(braze.Error, match=r"'b\.brz'.*damaged"):
            braze.load("b.brz", "cpu")

    with fails("later release", "format is 2", kind=braze.ErrorKind.unsupported):
        braze.load(whole[:8] + b"\2" + whole[9:], "cpu")


def test_bundles_of_format_1_still_open():
    """These files are never made again: they stand for those that users have shipped."""
    folder = ROOT / "tests/python/bundles"
    x = np.array([[1, 2], [3, 4]], np.float32)

    # x @ w, with w in external data, and then an operation that scales by an attribute of 3.
    model = braze.load(folder / "format1_onnx.brz", "cpu")
    assert model.run({"x": x})["y"].numpy().tolist() == [[15, 27], [33, 57]]
    with fails("[3, 2]", "takes [2, 2]"):
        model.run({"x": np.ones((3, 2), "f")})

    # The same operation on x + [10, 20].
    graph = braze.load(folder / "format1_graph.brz", "cpu")
    assert graph.run({"x": x})["y"].numpy().tolist() == [[33, 66], [39, 72]]


def test_progress_is_told_and_may_stop_the_work():
    program, steps = braze.load("twice.braze", "cpu"), []
    program.save("a.brz", progress=lambda *step: steps.append(step))
    assert steps == [(done, len(steps) - 1) for done in range(len(steps))] and len(steps) > 1

    before = Path("a.brz").read_bytes()
    with pytest.raises(ZeroDivisionError):
        program.save("a.brz", progress=lambda done, total: 1 / (done - 1))
    assert Path("a.brz").read_bytes() == before
    assert sorted(os.listdir()) == ["a.brz", "twice.braze"]


def test_a_terminal_gets_a_progress_bar():
    ours, theirs = pty.openpty()
    result = command("compile twice.braze --target x86-64 --dim n=1..64:4 -o a.brz", stderr=theirs)
    os.close(theirs)
    shown = b""
    with contextlib.suppress(OSError), open(ours, "rb", buffering=0) as terminal:
        while piece := terminal.read(4096):
            shown += piece
    assert b"[" + b"#" * 40 + b"]" in shown and "for x86-64" in result.stdout


@pytest.mark.parametrize(
    ("line", "phrase"),
    [
        ("--target sm_9", "there are x86-64"),
        ("--target x86-64 --device cpu", "not both"),
        ("--dim n", "NAME=MIN..MAX"),
        ("--dim n=1-4", "NAME=MIN..MAX"),
        ("--dim n=1..4:", "NAME=MIN..MAX"),
        ("--dim n=1..99999999999999999999", "NAME=MIN..MAX"),
        ("--dim n=4..1", "'n'"),
        ("--dim n=-1..4", "'n'"),
        ("--dim n=1..4:0", "'n'"),
        ("--dim n=1..3:4", "'n'"),
        ("--dim n=1 --dim n=2", "twice"),
        ("--dim m=1", "it has n"),
    ],
)
def test_a_fault_in_the_command_is_named(line, phrase):
    result = command(f"compile twice.braze -o a.brz {line}")
    assert (result.returncode, result.stdout) == (1, "") and phrase in result.stderr, result.stderr
    assert os.listdir() == ["twice.braze"]


@pytest.mark.parametrize("path", ["absent/a.brz", ".", "twice.braze"])
def test_a_place_that_cannot_take_a_bundle_is_named(path):
    result = command(f"compile twice.braze -o {path}")
    assert result.returncode == 1 and f"cannot write '{path}'" in result.stderr
    assert Path("twice.braze").read_text() == TEXT
