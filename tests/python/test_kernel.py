import ctypes

import numpy as np
import pytest

import braze
from braze import ErrorKind
from support import assert_same, fails, sample

# One source for both languages.
HEADERS = {
    "dialect.h": """
#ifdef __OPENCL_VERSION__
#define KERNEL __kernel
#define GLOBAL __global
#define THREAD get_global_id(0)
#define THREADS get_global_size(0)
#else
#define KERNEL extern "C" __global__
#define GLOBAL
#define THREAD (blockIdx.x * blockDim.x + threadIdx.x)
#define THREADS (gridDim.x * blockDim.x)
#endif
"""
}
SOURCE = """
#include "dialect.h"

KERNEL void saxpy(float a, GLOBAL const float* x, GLOBAL float* y, int n) {
  for (int i = THREAD; i < n; i += THREADS) y[i] += a * x[i];
}

typedef struct { int first; float second; } Pair;

KERNEL void unpack(Pair pair, GLOBAL const float* absent, GLOBAL float* y) {
  y[0] = pair.first;
  y[1] = pair.second;
  y[2] = absent == 0;
#if FLAG
  y[3] = NUMBER;
#endif
}
"""


@pytest.fixture(scope="module", params=["opencl", "cuda"])
def device(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def saxpy(device):
    return device.compile(SOURCE, "saxpy", headers=HEADERS)


@pytest.mark.parametrize(
    "how",
    [
        braze.elements(757),
        braze.elements(757).block(8).per_thread((4,)),
        braze.grid_stride(757),
        braze.grid(3, (32, 1, 1)),
    ],
)
def test_each_way_to_launch_covers_every_element(device, saxpy, how):
    x, y = sample(757), sample(757, seed=1)
    result = device.tensor(y)
    saxpy.launch(how, np.float32(2), device.tensor(x), result, ctypes.c_int(757))
    assert_same(result.numpy(), 2 * x + y)


def test_takes_structures_null_pointers_and_defines(device, tmp_path):
    class Pair(ctypes.Structure):
        _fields_ = (("first", ctypes.c_int), ("second", ctypes.c_float))

    (tmp_path / "dialect.h").write_text(HEADERS["dialect.h"])
    (tmp_path / "unpack.txt").write_text(SOURCE)
    defines = {"FLAG": True, "NUMBER": 7}
    unpack = device.compile_file(tmp_path / "unpack.txt", "unpack", defines=defines)

    for pair in (Pair(3, 0.5), np.array((3, 0.5), "i4,f4")[()]):
        y = device.zeros([4], braze.f32)
        unpack.launch(braze.grid(1, 1), pair, None, y)
        assert y.numpy().tolist() == [3, 0.5, 1, 7]


def test_streams_are_ordered_and_timed(device, saxpy):
    stream = device.create_stream()
    x, y = device.tensor(sample(99)), device.zeros([99], braze.f32, stream=stream)
    assert (y.stream, x.stream) == (stream, device.default_stream) and stream != x.stream

    start = stream.record()
    saxpy.launch(braze.elements(99).on(stream), np.float32(1), x, y, np.int32(99))
    end = stream.record()
    device.default_stream.wait(end)
    assert end.seconds_since(start) > 0
    assert_same(y.numpy(), sample(99))

    with fails(device.name, "cpu"):
        braze.Device("cpu").empty([1], braze.f32, stream=stream)


def test_tunes_on_copies(device, saxpy):
    x, y, trials = device.tensor(sample(99)), device.zeros([99], braze.f32), []
    arguments = (np.float32(1), x, y, np.int32(99))
    best = saxpy.tune(
        lambda chosen: braze.elements(99).block(8).per_thread(chosen["STEP"]),
        *arguments,
        parameters={"STEP": [1, 4]},
        progress=trials.append,
    )
    assert [trial.parameters for trial in trials] == [{"STEP": 1}, {"STEP": 4}]
    best.kernel.launch(best.launch, *arguments)
    assert_same(y.numpy(), sample(99))
    assert saxpy.tune(braze.elements(99), *arguments).trials > 1


def test_describes_itself(device, saxpy):
    configuration = saxpy.configuration(braze.elements(757).block(8))
    assert (configuration.grid, configuration.block) == ((95, 1, 1), (8, 1, 1))
    assert (saxpy.name, saxpy.device) == ("saxpy", device)
    assert saxpy.resources.max_block_threads >= 8


def test_the_pool_is_shared_by_every_handle_of_a_device(device, saxpy):
    device.kernels.add("mine", saxpy)
    pool = braze.Device(device.name).kernels
    assert "mine" in pool and "mine" in pool.names() and pool.get("mine").name == "saxpy"
    with fails("yours", "mine", kind=ErrorKind.not_found):
        pool.get("yours")
    pool.remove("mine")
    assert "mine" not in device.kernels


def test_a_wrong_launch_is_named(device, saxpy):
    x, one, how = device.zeros([1], braze.f32), np.float32(1), braze.elements(1)
    with fails("argument 4 of saxpy", "numpy.int32", "not int"):
        saxpy.launch(how, one, x, x, 1)
    with fails("saxpy", "4", "3"):
        saxpy.launch(how, one, x, x)
    with fails("saxpy", "cpu"):
        saxpy.launch(how, one, sample(1), x, np.int32(1))
    with fails("-5"):
        saxpy.launch(braze.elements(-5), one, x, x, np.int32(1))


def test_a_failed_compile_carries_the_log(device):
    with fails("undeclared_name", kind=ErrorKind.compile):
        device.compile(SOURCE + "int f() { return undeclared_name; }", "saxpy", headers=HEADERS)
