"""`braze kernel`, and the example kernels from Python and from the command."""

import json
import os
import shlex
import subprocess

import ml_dtypes
import numpy as np
import pytest

import braze
from support import NUMPY_TYPES, ROOT, add_model, assert_same, run_python

SOURCE = """
__kernel void saxpy(float a, __global const float* x, __global float* y, int n) {
  for (int i = get_global_id(0); i < n; i += get_global_size(0)) y[i] += a * x[i];
}
__kernel void poke(__global float* y, int at) { y[at] = 1; }
__kernel void add(__global float* y, int at) { y[at] += 1; }
__kernel void copy(__global const float* x, __global float* y, int at) { y[at] = x[at]; }
__kernel void keep(__global char* bytes) {}

#ifndef STEP
#define STEP 1
#endif
__kernel void count(__global int* y, int n) {
  for (int k = 0; k < STEP; ++k) {
    const int i = get_global_id(0) * STEP + k;
    if (i < n) y[i] += i;
  }
}
"""
SAXPY = "--name saxpy -a f32:2 -a x.npy -a f32[757]:1 -a i32:757"


@pytest.fixture(autouse=True)
def _work_in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "k.cl").write_text(SOURCE)
    np.save("x.npy", np.arange(757, dtype=np.float32))
    np.save("y.npy", 2 * np.arange(757, dtype=np.float32) + 1)


def kernel(line, file="k.cl", device="opencl"):
    words = ["braze", "kernel", str(file), "--device", device, "--json", *shlex.split(line)]
    return subprocess.run(words, capture_output=True, text=True, timeout=300)


def report(*arguments):
    result = kernel(*arguments)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def integers(*shape):
    return np.random.default_rng(0).integers(-99, 99, shape).astype(np.float32)


def laplacian(x):
    padded = np.pad(x, 1)
    around = sum(np.roll(padded, step, axis) for step in (1, -1) for axis in range(3))
    return around[1:-1, 1:-1, 1:-1] - 6 * x


# The entry, the input's shape, the result, the threads, the block and the sizes.
EXAMPLES = [
    ("saxpy", (10007,), lambda x: 2 * x + 1, (10007,), None, [10007]),
    ("transpose<float>", (70, 131), lambda x: x.T.copy(), (131, 18), (32, 8), [70, 131]),
    ("stencil", (7, 19, 45), laplacian, (45, 19, 7), None, [45, 19, 7]),
    ("row_sums<float, 128>", (9, 1001), lambda x: x.sum(1), (9 * 128,), (128,), [1001]),
    ("relu", (1, 64, 112, 112), lambda x: np.maximum(x, 0), (56 * 224,), (224,), []),
]


@pytest.mark.parametrize(("entry", "shape", "result", "threads", "block", "sizes"), EXAMPLES)
def test_the_examples_run(cuda, entry, shape, result, threads, block, sizes):
    file = ROOT / "examples/kernels" / f"{entry.partition('<')[0]}.cu"
    scale = [np.float32(2)] if entry == "saxpy" else []
    x = integers(*shape)
    y = cuda.tensor(np.ones_like(result(x)))
    how = braze.elements(*threads).block(block) if block else braze.elements(*threads)
    cuda.compile_file(file, entry).launch(how, *scale, cuda.tensor(x), y, *map(np.int32, sizes))
    assert_same(y.numpy(), result(x))

    np.save("x.npy", x)
    np.save("y.npy", result(x))
    np.save("ones.npy", np.ones_like(result(x)))
    line = f"--name '{entry}' --elements {','.join(map(str, threads))} --time"
    line += f" --block {','.join(map(str, block))}" if block else ""
    line += " -a f32:2" * len(scale) + f" -a x.npy -a ones.npy --expect {len(scale) + 2}=y.npy"
    line += "".join(f" -a i32:{size}" for size in sizes)
    assert report(line, file, "cuda")["registers"] > 0


def test_a_tensor_map_copies_tiles_and_clips_them(cuda):
    if int(cuda.architecture.removeprefix("sm_")) < 90:
        pytest.skip("needs sm_90")
    file = ROOT / "examples/kernels/transpose_tma.cu"
    x = np.arange(100 * 76, dtype=np.float32).reshape(100, 76)
    y = cuda.tensor(np.zeros((76, 100), np.float32))
    source = braze.MappedTensor(cuda.tensor(x), (32, 32), swizzle=128)
    how = braze.elements(76, 100).block((32, 32))
    cuda.compile_file(file, "transpose").launch(how, source, braze.MappedTensor(y, (32, 32)))
    np.testing.assert_array_equal(y.numpy(), x.T)

    line = "--name transpose --elements 76,100 --block 32,32 -a f32[100,76]:1;box=32,32;swizzle=128"
    np.save("ones.npy", np.ones((76, 100), np.float32))
    assert report(f"{line} -a f32[76,100]:0;box=32,32 --expect 2=ones.npy", file, "cuda")[
        "compared"
    ]
    refused = kernel(f"{line} -a f32[76,101]:0;box=32,32", file, "cuda")
    assert "stride along axis 0 is 404 bytes" in refused.stderr


def test_a_write_before_a_buffer_is_caught(cuda, tmp_path):
    (tmp_path / "k.cu").write_text("__global__ void poke(float* y) { y[-2] = 1; }")
    assert "element -2 " in kernel("--name poke -a f32[5]:0", "k.cu", "cuda").stderr


@pytest.mark.usefixtures("opencl")
class TestOnOpenCl:
    @pytest.mark.parametrize("launch", ["", "--grid-stride 757", "--grid 3 --block 8"])
    def test_runs_compares_saves_and_times(self, launch):
        found = report(f"{SAXPY} {launch} --expect 3=y.npy --save 3=out.npy --time")
        assert found["compared"] == 1 and found["seconds"] > 0
        assert_same(np.load("out.npy"), np.load("y.npy"))

    def test_only_compiles_without_arguments(self):
        assert "grid" not in report("--name saxpy")

    @pytest.mark.parametrize("dtype", [*NUMPY_TYPES, ml_dtypes.bfloat16])
    def test_fills_every_type(self, dtype):
        dtype = np.dtype(dtype)
        name = {"bool": "bool", "bfloat16": "bf16"}.get(dtype.name)
        name = name or f"{dtype.kind}{8 * dtype.itemsize}"

        def filled(fill, *more):
            report(f"--name keep -a {name}[3,50]:{fill} --save 1=out.npy {' '.join(more)}")
            return np.load("out.npy").view(dtype)

        if dtype.kind in "iu":
            values = [np.iinfo(dtype).min, np.iinfo(dtype).max]
        else:
            values = [1] if name == "bool" else [0.1, -3e-7, 65519, -np.inf]
        for value in values:
            assert_same(filled(value), np.full((3, 50), value, dtype))
        random = filled("random(0,1)")
        assert random.min() >= 0 and random.max() <= 1 and len(np.unique(random)) > 1
        assert_same(filled("random(0,1)"), random)
        assert (filled("random(0,1)", "--seed 1") != random).any()

    def test_tunes_on_copies_and_remembers_the_winner(self):
        np.save("y.npy", np.arange(99, dtype=np.int32))
        line = "--name count -a i32[99]:0 -a i32:99 --expect 1=y.npy --block 4"
        line += " --per-thread STEP --parameter STEP=1,4 --tune exhaustive"
        result = kernel(line)
        first, second = json.loads(result.stdout), report(line)
        assert "STEP=4 block 4,1,1" in result.stderr
        assert (first["trials"], second["trials"]) == (2, 0)
        assert first["parameters"] == second["parameters"]

    @pytest.mark.parametrize(
        ("line", "phrase"),
        [
            ("--name poke -a f32[2,3]:0 -a i32:7", "argument 1: the kernel wrote element 7 "),
            ("--name add -a f32[5]:0 -a i32:7", "argument 1: the kernel wrote element 7 "),
            ("--name copy -a f32[5]:0 -a f32[5]:0 -a i32:7", "argument 2: the kernel wrote "),
            (f"{SAXPY} --expect 3=x.npy", "757 of 757 elements differ: [0] is 1 instead of 0"),
            (f"{SAXPY} --expect 1=x.npy", "argument 1 is not a buffer"),
            (f"{SAXPY} --expect 3=absent.npy", "absent.npy"),
            (f"{SAXPY} --elements 5,-1", "-1 along y"),
            (f"{SAXPY} --block 0", "0 along x"),
            (f"{SAXPY} --grid 4", "--block"),
            (f"{SAXPY} --tune quick", "quick"),
            (f"{SAXPY} --parameter STEP=", "STEP"),
            ("--name keep -a f32[2]:0 --expect 1=x.npy", "f32[2], but f32[757]"),
            ("--name keep -a f33[2]:0", "'f33' is not a type"),
            ("--name keep -a f32[-2]:0", "negative"),
            ("--name keep -a f32[99999999999999]:0", "f32[99999999999999]"),
            ("--name keep -a u8[2]:256", "'256' is not a value of u8"),
            ("--name keep -a f32[2]:random(3)", "random(LOW,HIGH)"),
            ("--name keep -a 7", "TYPE:VALUE"),
            ("--name saxpy -a f32:1", "takes 4 arguments"),
            ("--name poke -a f32[1]:0 -a f32:0", "2 of poke is f32, but the parameter is i32"),
            ("--name poke -a f64[1]:0 -a i32:0", "a tensor of f64"),
            ("--name absent", "absent"),
        ],
    )
    def test_a_fault_is_named(self, line, phrase):
        result = kernel(line)
        assert (result.returncode, result.stdout) == (1, "") and phrase in result.stderr

    def test_the_extension_chooses_the_device_and_no_elements_are_no_work(self, monkeypatch):
        monkeypatch.delenv("BRAZE_DEVICE", raising=False)
        line = "braze kernel k.cl --json --name saxpy -a f32:2 -a f32[0]:0 -a f32[0]:0 -a i32:0"
        report = json.loads(subprocess.check_output(line.split()))
        assert report["device"] == "opencl:0" and "grid" not in report

    def test_a_header_is_found_in_a_folder_with_any_name(self, tmp_path):
        folder = tmp_path / 'my "own" kernels'
        folder.mkdir()
        (folder / "value.h").write_text("#define VALUE 7")
        (folder / "k.cl").write_text(
            '#include "value.h"\n__kernel void fill(__global int* y) { *y = VALUE; }'
        )
        line = ["--name", "fill", "-a", "i32[1]:0", "--save", "1=seven.npy"]
        subprocess.run(["braze", "kernel", folder / "k.cl", "-d", "opencl", *line], check=True)
        assert np.load("seven.npy").tolist() == [7]

    def test_a_reproducer_runs_its_kernel_after_editing(self, tmp_path, monkeypatch):
        monkeypatch.setenv("BRAZE_DUMP", str(tmp_path / "it's dumped"))
        run_python(
            "-c",
            "import braze, numpy; device = braze.Device('opencl');"
            "source = '#include \"a b.h\"\\n__kernel void k(__global int* y, int n) {*y = n*A+B;}';"
            "k = device.compile(source, 'k', defines={'A': '(1 + 1)'},"
            "                   headers={'a b.h': '#define B 100'});"
            "k.launch(braze.elements(1), device.zeros([1], braze.i32), numpy.int32(7))",
        )
        monkeypatch.delenv("BRAZE_DUMP")
        (script,) = (tmp_path / "it's dumped").glob("*.sh")
        source = script.with_suffix(".cl")
        source.write_text(source.read_text().replace("+B", "-B"))
        subprocess.run(["sh", os.fspath(script), "--save", "1=out.npy"], check=True, timeout=300)
        assert np.load("out.npy").tolist() == [-86]


@pytest.mark.parametrize("name", ["cpu", "opencl"])
def test_a_generated_kernel_has_a_reproducer(opencl, name, tmp_path):
    np.save("x.npy", integers(2, 4))
    line = f"braze run {add_model(tmp_path).name} -i x=x.npy -i y=x.npy --device {name}"
    subprocess.run(line.split(), check=True, env=os.environ | {"BRAZE_DUMP": "dump"}, timeout=300)
    (script,) = (tmp_path / "dump").glob("*.sh")

    # Where buffers have no address, an offset follows each.
    step = 1 if name == "cpu" else 2
    saves = [f"--save={1 + step * index}={file}.npy" for index, file in enumerate("zxy")]
    subprocess.run(["sh", os.fspath(script), *saves], check=True, timeout=300)
    assert_same(np.load("z.npy"), np.load("x.npy") + np.load("y.npy"))


def test_the_cache_is_shown_and_cleared(opencl, tmp_path, monkeypatch):
    def cache(verb):
        return json.loads(subprocess.check_output(["braze", "cache", verb, "--json"]))

    monkeypatch.setenv("BRAZE_CACHE_DIR", str(tmp_path / "cache"))
    report("--name keep")
    assert cache("info")["entries"] == 1 and cache("info")["folder"].startswith(str(tmp_path))
    assert (cache("clear")["entries"], cache("info")["entries"]) == (1, 0)
