"""Whole models in f16 on an NVIDIA GPU, with their real architectures and random weights.

Braze runs one ONNX file with symbolic sizes. Inductor runs the same module with the same mask:
compiled for each fixed shape with CUDA graphs, and once with dynamic sizes for the new shapes.
Each contestant is a process of its own. They get ready together and are timed in turn.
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
import transformers

import braze
from cpu_models import HiddenStates
from torch_compile import time_in_turn, wait_for_turn

Figures = dict[str, float]
Model = Callable[[torch.Tensor, torch.Tensor], Any]

FIXED = [(4, 64), (64, 512)]
NEW_SHAPES, WARM_CALLS, CALLS = 200, 10, 30
WAYS = ["braze", "static", "dynamic"]
CONFIGS: dict[str, Callable[[], Any]] = {
    "minilm": lambda: transformers.BertConfig(
        hidden_size=384, num_hidden_layers=6, intermediate_size=1536
    ),
    "bert-base": transformers.BertConfig,
    "smollm2": lambda: transformers.LlamaConfig(
        vocab_size=49152,
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=30,
        num_attention_heads=9,
        num_key_value_heads=3,
        use_cache=False,
    ),
}


def build(name: str, attention: str = "sdpa") -> torch.nn.Module:
    torch.manual_seed(0)
    model = transformers.AutoModel.from_config(CONFIGS[name](), attn_implementation=attention)
    return HiddenStates(model).half().eval().cuda()


def request(batch: int, length: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The rows fill from all to half of the length."""
    lengths = torch.linspace(length, length // 2, batch)[:, None]
    mask = (torch.arange(length) < lengths).long()
    return torch.randint(1000, (batch, length)).cuda(), mask.cuda()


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


def with_braze(name: str, folder: Path) -> Figures:
    module, path = build(name, "eager"), folder / f"{name}.onnx"
    axes = {each: {0: "batch", 1: "length"} for each in ("ids", "mask")}
    torch.onnx.export(
        module, request(2, 9), path, input_names=list(axes), dynamic_axes=axes, dynamo=False
    )
    inputs = request(*FIXED[0])
    eager, exact = module(*inputs), module.float()(*inputs)
    device = braze.Device("cuda:0")
    wait_for_turn()

    start = time.perf_counter()
    program = braze.load(path, device)

    def model(ids: torch.Tensor, mask: torch.Tensor) -> Any:
        return next(iter(program.run({"ids": ids, "mask": mask}).values()))

    milliseconds(model, inputs)
    figures = {"first result, s": time.perf_counter() - start, "kernels": program.kernel_count}
    error = (torch.from_dlpack(model(*inputs)) - exact).norm() / (eager - exact).norm()
    assert error <= 2, f"the result is {error} times as far from the one in f32 as eager's"
    figures |= {"error / eager's": error.item()} | at_new_shapes(model)

    # Neither takes part in the first result, or in the new shapes.
    options = braze.options()
    options.variants = braze.Variants.wait
    for options.replay in (False, True):
        braze.set_options(options)
        program = braze.load(path, device)
        prefix = "replayed " * options.replay
        figures |= {prefix + key: value for key, value in at_fixed_shapes(model).items()}
    return figures


def with_inductor(name: str, way: str) -> Figures:
    if way == "static":
        model = torch.compile(build(name), dynamic=False, mode="reduce-overhead")
    else:
        # It plans each new length for tens of milliseconds.
        torch.backends.cuda.enable_cudnn_sdp(False)
        model = torch.compile(build(name), dynamic=True)
    for shape in FIXED if way == "static" else [(5, 67)]:
        model(*request(*shape))
    wait_for_turn()
    return at_fixed_shapes(model) if way == "static" else at_new_shapes(model)


def main() -> None:
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=formatter)
    parser.add_argument("--models", nargs="+", choices=CONFIGS, default=list(CONFIGS))
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=WAYS)
    parser.add_argument("--timeout", type=float, default=500, help="seconds for each process")
    parser.add_argument("--alone", type=Path, help=argparse.SUPPRESS)
    settings = parser.parse_args()

    if settings.alone:
        (name,), (way,) = settings.models, settings.ways
        with torch.no_grad():
            figures = (
                with_braze(name, settings.alone) if way == "braze" else with_inductor(name, way)
            )
        print(json.dumps(figures))
        return

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        processes = {}
        for name in settings.models:
            for way in settings.ways:
                command = ["timeout", str(settings.timeout), sys.executable, __file__]
                command += ["--models", name, "--ways", way, "--alone", folder]
                caches = {
                    each: f"{folder}/{name}/{each}"
                    for each in ("BRAZE_CACHE_DIR", "CUDA_CACHE_PATH")
                }
                processes[name, way] = subprocess.Popen(
                    command,
                    env=os.environ | caches,
                    text=True,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                )
        time_in_turn({f"{name:10}{way:8}": process for (name, way), process in processes.items()})


if __name__ == "__main__":
    main()
