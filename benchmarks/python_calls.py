"""The host's time for one small call from Python: Kernel.launch beside CuPy's RawKernel, and
@braze.jit beside eager PyTorch. Needs an NVIDIA GPU, CuPy and PyTorch.
"""

import statistics
import time
from collections.abc import Callable

import cupy
import numpy as np
import torch

import braze

Calls = dict[str, Callable[[], object]]

SOURCE = """
extern "C" __global__ void saxpy(float a, const float* x, float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] += a * x[i];
}
"""
COUNT = 256
# Fewer than the driver queues, so that no call waits for the GPU.
CALLS_PER_ROUND = 500
ROUNDS = 41


def launches(device: braze.Device) -> Calls:
    ours, theirs = device.compile(SOURCE, "saxpy"), cupy.RawKernel(SOURCE, "saxpy")
    a, n = np.float32(2), np.int32(COUNT)

    def launch_on(x: object, y: object) -> Callable[[], None]:
        return lambda: ours.launch(braze.elements(COUNT), a, x, y, n)

    x, y = cupy.zeros((2, COUNT), np.float32)
    return {
        "RawKernel, CuPy's arrays": lambda: theirs((1,), (COUNT,), (a, x, y, n)),
        "Kernel.launch, Braze's tensors": launch_on(device.tensor(x), device.tensor(y)),
        "Kernel.launch, PyTorch's tensors": launch_on(*torch.zeros(2, COUNT, device="cuda")),
        "Kernel.launch, CuPy's arrays": launch_on(x, y),
    }


@braze.jit
def rmsnorm(x: braze.Value, w: braze.Value) -> braze.Value:
    return x * braze.rsqrt(braze.mean(x * x, axis=-1, keepdims=True) + 1e-6) * w


def functions(device: braze.Device) -> Calls:
    def call_on(x: object, w: object) -> Callable[[], object]:
        return lambda: rmsnorm(x, w)

    x, w = torch.ones(4, COUNT, device="cuda"), torch.ones(COUNT, device="cuda")
    return {
        "torch.rms_norm": lambda: torch.rms_norm(x, (COUNT,), w),
        "@braze.jit, Braze's tensors": call_on(device.tensor(x), device.tensor(w)),
        "@braze.jit, PyTorch's tensors": call_on(x, w),
        "@braze.jit, CuPy's arrays": call_on(cupy.from_dlpack(x), cupy.from_dlpack(w)),
        "@braze.jit, NumPy's arrays, CPU": call_on(x.cpu().numpy(), w.cpu().numpy()),
    }


def microseconds_per_call(call: Callable[[], object]) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(CALLS_PER_ROUND):
        call()
    return 1e6 * (time.perf_counter() - start) / CALLS_PER_ROUND


def main() -> None:
    device = braze.Device("cuda:0")
    calls = launches(device) | functions(device)

    # The rounds take turns, so that a slow spell of the machine falls on all alike.
    rounds = [[microseconds_per_call(call) for call in calls.values()] for _ in range(ROUNDS)]
    print(f"{device.description}: microseconds a call, the median of {ROUNDS} rounds")
    for name, times in zip(calls, zip(*rounds, strict=True), strict=True):
        print(f"{statistics.median(times):7.2f}  {name}")


if __name__ == "__main__":
    main()
