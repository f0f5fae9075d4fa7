"""The GPU memory that a server of an f16 model holds, with Braze and with eager PyTorch.

Each meets 200 random shapes and then the largest, in a process of its own. Braze loads one ONNX
file with symbolic sizes, from an empty cache. The weights are random.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import braze
import networks
from torch_compile import time_in_turn, wait_for_turn

Figures = dict[str, float]
Model = Callable[[torch.Tensor, torch.Tensor], Any]

FIXED = [(4, 64), (64, 512)]
NEW_SHAPES, WARM_CALLS, CALLS = 200, 10, 30
MODELS = ["minilm", "bert-base", "smollm2"]


def build(name: str, attention: str = "sdpa") -> torch.nn.Module:
    return networks.hidden_states(name, attention).half().cuda()


def request(batch: int, length: int) -> tuple[torch.Tensor, torch.Tensor]:
    return torch.randint(1000, (batch, length)).cuda(), networks.padding_mask(batch, length).cuda()


def milliseconds(model: Model, inputs: tuple[torch.Tensor, torch.Tensor]) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    model(*inputs)
    torch.cuda.synchronize()
    return 1e3 * (time.perf_counter() - start)


def at_fixed_shapes(model: Model) -> Figures:
    figures = {}
    for batch, length in FIXED:
        inputs = request(batch, length)
        times = [milliseconds(model, inputs) for _ in range(WARM_CALLS + CALLS)]
        figures[f"{batch}x{length}, ms"] = statistics.median(times[WARM_CALLS:])
    return figures


def at_new_shapes(model: Model) -> Figures:
    shapes = [(batch, length) for batch in range(2, 33) for length in range(8, 257)]
    requests = [request(*shape) for shape in random.Random(0).sample(shapes, NEW_SHAPES)]
    times = [(milliseconds(model, inputs), milliseconds(model, inputs)) for inputs in requests]
    return {
        "new shapes, ms": statistics.median(first for first, _ in times),
        "most beyond a repeat, ms": max(first - again for first, again in times),
    }


def exported(module: torch.nn.Module, folder: Path) -> Path:
    axes = {each: {0: "batch", 1: "length"} for each in ("ids", "mask")}
    path = folder / "model.onnx"
    torch.onnx.export(
        module, request(2, 9), path, input_names=list(axes), dynamic_axes=axes, dynamo=False
    )
    return path


def as_model(program: braze.Program) -> Model:
    return lambda ids, mask: next(iter(program.run({"ids": ids, "mask": mask}).values()))


def first_result(path: Path) -> tuple[braze.Program, Figures]:
    inputs, device = request(*FIXED[0]), braze.Device("cuda:0")
    start = time.perf_counter()
    program = braze.load(path, device)
    milliseconds(as_model(program), inputs)
    return program, {"first result, s": time.perf_counter() - start}


def settled(program: braze.Program) -> Model:
    for batch, length in FIXED:
        program.warm_up({"batch": batch, "length": length})
    return as_model(program)


def free_gibibytes() -> float:
    """Neither allocator gives memory back, so what is gone at the end is the peak."""
    return torch.cuda.mem_get_info()[0] / 2**30


def check(result: Any, eager: torch.Tensor, exact: torch.Tensor) -> float:
    """Gives its distance from the result in f32, over that of eager PyTorch in f16."""
    error = ((torch.from_dlpack(result) - exact).norm() / (eager - exact).norm()).item()
    assert error <= 2, f"the result is {error} times as far from the one in f32 as eager's"
    return error


def with_braze(name: str, folder: Path) -> Figures:
    module, inputs = build(name, "eager"), request(*FIXED[0])
    path = exported(module, folder)
    eager, exact = module(*inputs), module.float()(*inputs)
    torch.cuda.empty_cache()
    wait_for_turn()

    free = free_gibibytes()
    program, figures = first_result(path)
    error = check(as_model(program)(*inputs), eager, exact)
    figures |= {"kernels": program.kernel_count, "error / eager's": error}
    figures |= at_new_shapes(as_model(program)) | at_fixed_shapes(settled(program))
    return figures | {"memory, GiB": free - free_gibibytes()}


def with_eager(name: str, _: Path) -> Figures:
    torch.backends.cuda.enable_cudnn_sdp(False)
    model = build(name)
    model(*request(*FIXED[0]))
    model.cpu()
    torch.cuda.empty_cache()
    wait_for_turn()

    free = free_gibibytes()
    figures = at_new_shapes(model.cuda()) | at_fixed_shapes(model)
    return figures | {"memory, GiB": free - free_gibibytes()}


WAYS = {"braze": with_braze, "eager": with_eager}


def start(name: str, way: str, folder: Path, timeout: float) -> subprocess.Popen[str]:
    folder.mkdir()
    command = ["timeout", str(timeout), sys.executable, __file__, "--alone", str(folder)]
    command += ["--models", name, "--ways", way]
    caches = {each: str(folder / each) for each in ("BRAZE_CACHE_DIR", "CUDA_CACHE_PATH")}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen(command, env=os.environ | caches, text=True, **pipes)


def main() -> None:
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=formatter)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=list(WAYS))
    parser.add_argument("--timeout", type=float, default=500, help="seconds for each process")
    parser.add_argument("--alone", type=Path, help=argparse.SUPPRESS)
    settings = parser.parse_args()

    if settings.alone:
        (name,), (way,) = settings.models, settings.ways
        with torch.no_grad():
            print(json.dumps(WAYS[way](name, settings.alone)))
        return

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        processes = {
            f"{name:10}{way:8}": start(name, way, Path(folder, name + way), settings.timeout)
            for name in settings.models
            for way in settings.ways
        }
        time_in_turn(processes)


if __name__ == "__main__":
    main()
