"""The fused workloads on the CPU. Inductor is compiled anew for each shape; Braze is not."""

import functools
import re
from argparse import Namespace
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

import braze
from cpu_timing import Call, Ratios, best_seconds, open_session
from measure import as_list, byte_count, check
from workloads import WORKLOADS, Shape, Workload

# For each workload, a shape that fits the cache, and those that move 200 MB or more.
SHAPES: dict[str, list[Shape]] = {
    "relu": [(1, 16, 112, 112), (48, 64, 112, 112)],
    "bias_gelu": [(128, 3072), (8192, 4096), (12345, 3071)],
    "swiglu": [(16, 28672), (2048, 28672), (4099, 11002)],
    "rope": [(4, 16, 32, 128), (4, 2048, 32, 128), (14, 1237, 28, 80)],
    "adam": [(100_003,), (12_000_001,)],
    "transpose_add": [(512, 768), (4096, 8192), (5003, 5003)],
    "add_layernorm": [(128, 768), (4096, 4096), (20011, 1001)],
    "rmsnorm": [(64, 4096), (8192, 4096), (262144, 128), (512, 65536)],
    "softmax": [(1536, 128), (8, 128256), (32768, 1024), (151296, 197), (1024, 32768)],
    "cross_entropy": [(32, 50257), (512, 128256), (1024, 50257)],
    "layernorm_bwd": [(512, 768), (6144, 4096), (25013, 1001)],
    "column_sum": [(512, 768), (16384, 4096), (1000003, 50)],
    "groupnorm_silu": [(2, 1280, 16, 16), (24, 320, 64, 64), (2, 128, 355, 355)],
    "batchnorm_relu": [(4, 37, 37, 72), (40, 56, 56, 256)],
}
LARGE_BYTES = 100e6
COPIED_BYTES = 1 << 28
# A peer that reaches this much of the copy rate leaves little to gain.
NEAR_THE_LIMIT = 0.7


class Exported(torch.nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *inputs: Tensor) -> Any:
        return self.function(*inputs)


def onnxruntime_call(workload: Workload, inputs: Sequence[Tensor], settings: Namespace) -> Call:
    path = settings.folder / f"{workload.name}.onnx"
    if not path.exists():
        free = tuple(dict.fromkeys(range(x.ndim), torch.export.Dim.AUTO) for x in inputs)
        # Export takes a size of 1 for a constant.
        examples = workload.inputs(*SHAPES[workload.name][1])
        examples = tuple(x.float() if x.is_floating_point() else x for x in examples)
        module = Exported(workload.pytorch).eval()
        torch.onnx.export(module, examples, path, dynamic_shapes=(free,), verbose=False)

    session = open_session(path, settings.threads)
    feeds = {port.name: x.numpy() for port, x in zip(session.get_inputs(), inputs, strict=True)}
    return functools.partial(session.run, None, feeds)


def peer_call(peer: str, workload: Workload, inputs: Sequence[Tensor], settings: Namespace) -> Call:
    if peer == "onnxruntime":
        return onnxruntime_call(workload, inputs, settings)
    function = workload.pytorch
    if peer == "inductor":
        function = torch.compile(function, fullgraph=True, dynamic=False)
    return functools.partial(function, *inputs)


def copies(settings: Namespace) -> dict[str, Call]:
    """Three ways to copy COPIED_BYTES, times the scale."""
    source = torch.rand(COPIED_BYTES * settings.scale // 4)
    destination = torch.empty_like(source)
    negate = braze.jit(lambda x: -x)
    return {
        "copy by pytorch": lambda: destination.copy_(source),
        "copy by memcpy": lambda: np.copyto(destination.numpy(), source.numpy()),
        "copy by braze": lambda: negate(source),
    }


def draw(workload: Workload, shape: Shape) -> tuple[list[Tensor], int]:
    """Inputs in f32, and the bytes of reading each once and writing each result once."""
    inputs = [x.float() if x.is_floating_point() else x for x in workload.inputs(*shape)]
    return inputs, byte_count(inputs) + byte_count(as_list(workload.pytorch(*inputs)))


def run(settings: Namespace) -> Ratios:
    ways_to_copy = copies(settings)
    columns = ["braze", *settings.peers]
    print(f"{settings.threads} threads; microseconds a call")
    print(f"{'':32}", *(f"{name:>11}" for name in columns), " peer/braze  of the copy rate")
    ratios: Ratios = {
        "best peer / braze": [],
        "the same, without the large cases where the peer is near the copy rate": [],
        "in those, braze's share of the copy rate": [],
        "in all large cases, braze's share": [],
    }
    every, open_cases, near_cases, large_cases = ratios.values()

    for workload in WORKLOADS:
        ours = workload.jit()
        for number, listed in enumerate(SHAPES[workload.name]):
            shape = (listed[0] * settings.scale, *listed[1:]) if number > 0 else listed
            label = f"{workload.name} {'x'.join(map(str, shape))}"
            if not re.search(settings.pattern, label):
                continue

            inputs, moved = draw(workload, shape)
            check(workload, inputs, as_list(ours(*inputs)))
            calls: dict[str, Call] = {"braze": functools.partial(ours, *inputs)}
            for peer in settings.peers:
                try:
                    (call := peer_call(peer, workload, inputs, settings))()
                    calls[peer] = call
                except Exception as error:
                    print(f"{label}: {peer} fails: {type(error).__name__}")

            # The rate of memory changes with what else the machine does, so copies take turns too.
            is_large = moved >= LARGE_BYTES
            seconds = best_seconds(calls | (ways_to_copy if is_large else {}), settings)
            copy_seconds = min(seconds.get(name, np.inf) for name in ways_to_copy)
            rate = 2 * COPIED_BYTES * settings.scale / copy_seconds
            peer_seconds = min((seconds[name] for name in calls if name != "braze"), default=0)
            speedup = peer_seconds / seconds["braze"]
            share = moved / rate / seconds["braze"] if is_large else 0
            cells = (f"{1e6 * seconds.get(name, np.nan):11.1f}" for name in columns)
            of_rate = f"{share:5.0%} of {rate / 1e9:.1f} GB/s" * is_large
            print(f"{label:32}", *cells, f"{speedup:11.2f}", of_rate)

            large_cases += [share] * is_large
            if speedup > 0:
                is_near = is_large and share / speedup >= NEAR_THE_LIMIT
                every.append(speedup)
                near_cases += [share] * is_near
                open_cases += [speedup] * (not is_near)
    return ratios
