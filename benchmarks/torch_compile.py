"""Braze beside Inductor on an NVIDIA GPU, each in a fresh process with empty caches.

call    a fused function: the time to its first result, and the host's time for one small call
train   a training step of GPT-2 (124M, bf16 autocast, dropout, AdamW) at changing lengths
"""

import argparse
import collections
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from workloads import WORKLOADS

Figures = dict[str, float]

WORKLOAD = next(each for each in WORKLOADS if each.name == "add_layernorm")
# Fewer than the driver queues, so that no call waits for the GPU.
CALLS_PER_ROUND, ROUNDS = 300, 41
BATCH, SHORTEST, LONGEST = 8, 64, 1024
WARM_STEPS, STEPS, PROFILED_STEPS = 20, 150, 10
LISTED_KERNELS = 45
CACHES = ["BRAZE_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH"]


def compiled(function: Callable[..., Any], way: str) -> Callable[..., Any]:
    if way == "jit":
        return WORKLOAD.jit()
    return function if way == "eager" else torch.compile(function, backend=way, dynamic=True)


def wait_for_turn() -> None:
    """What follows has the machine to itself."""
    print("ready", flush=True)
    sys.stdin.readline()


def first_and_call(way: str, settings: Namespace) -> Figures:
    wait_for_turn()
    with torch.device("cuda"):
        inputs = WORKLOAD.inputs(128, 768)
    torch.cuda.synchronize()

    start = time.perf_counter()
    function = compiled(WORKLOAD.pytorch, way)
    results = function(*inputs)
    torch.cuda.synchronize()
    first = time.perf_counter() - start
    torch.testing.assert_close(results, WORKLOAD.pytorch(*inputs), rtol=0.05, atol=0.05)

    rounds = []
    for _ in range(ROUNDS):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(CALLS_PER_ROUND):
            function(*inputs)
        rounds.append((time.perf_counter() - start) / CALLS_PER_ROUND)
    return {"first result, s": first, "a call, us": 1e6 * statistics.median(rounds)}


def busy_seconds(work: Callable[[], object], settings: Namespace) -> float:
    """The sum of its kernels' durations."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        work()
    microseconds, launches = collections.Counter(), collections.Counter()
    for event in profile.events():
        if event.device_type == torch.autograd.DeviceType.CUDA:
            microseconds[event.name] += event.device_time
            launches[event.name] += 1
    for name, total in microseconds.most_common(LISTED_KERNELS if settings.kernels else 0):
        print(f"{total:10.0f} us {launches[name]:6} launches  {name[:110]}")
    return 1e-6 * microseconds.total()


def train(way: str, settings: Namespace) -> Figures:
    from transformers import GPT2Config, GPT2LMHeadModel

    # It plans each new length for tens of milliseconds, whichever compiler calls it.
    torch.backends.cuda.enable_cudnn_sdp(False)
    torch.manual_seed(0)
    with torch.device("cuda"):
        model = GPT2LMHeadModel(GPT2Config(use_cache=False)).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    forward = compiled(model, way)

    def step(tokens: torch.Tensor) -> torch.Tensor:
        with torch.autocast("cuda", torch.bfloat16):
            loss = forward(input_ids=tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    def run(lengths: list[int]) -> tuple[float, float]:
        """The seconds, and the last loss."""
        batches = [torch.randint(1000, (BATCH, length)).cuda() for length in lengths]
        torch.cuda.synchronize()
        start = time.perf_counter()
        losses = [step(tokens) for tokens in batches]
        torch.cuda.synchronize()
        return time.perf_counter() - start, losses[-1].item()

    lengths = torch.randint(SHORTEST, LONGEST, (1 + WARM_STEPS + STEPS,)).tolist()
    if not settings.together:
        wait_for_turn()
    first, _ = run(lengths[:1])
    run(lengths[1 : 1 + WARM_STEPS])
    if settings.together:
        wait_for_turn()

    torch.cuda.reset_peak_memory_stats()
    seconds, loss = run(lengths[-STEPS:])
    peak = torch.cuda.max_memory_allocated()
    busy = busy_seconds(lambda: run(lengths[-PROFILED_STEPS:]), settings)
    return {
        "first step, s": first,
        "a step, ms": 1e3 * seconds / STEPS,
        "peak memory, GiB": peak / 2**30,
        "last loss": loss,
        f"kernels of the last {PROFILED_STEPS} steps, ms": 1e3 * busy,
    }


PARTS: dict[str, tuple[Callable[[str, Namespace], Figures], list[str]]] = {
    "call": (first_and_call, ["jit", "braze", "inductor", "eager"]),
    "train": (train, ["braze", "inductor", "eager"]),
}


def start(part: str, way: str, folder: Path, settings: Namespace) -> subprocess.Popen[str]:
    command = ["timeout", str(settings.timeout), sys.executable, __file__, part, "--alone", way]
    command += [f"--{flag}" for flag in ("together", "kernels") if getattr(settings, flag)]
    caches = {name: str(folder / way / name) for name in CACHES}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen(command, env=os.environ | caches, text=True, **pipes)


def time_in_turn(processes: dict[str, subprocess.Popen[str]]) -> None:
    """Each waits for its turn once, and ends with a line of figures."""
    for process in processes.values():
        next((line for line in process.stdout if line == "ready\n"), None)

    for label, process in processes.items():
        lines = process.communicate("\n")[0].splitlines()
        if process.returncode != 0:
            print(f"{label} failed with status {process.returncode}", flush=True)
            continue
        figures = (f"{name}: {figure:.2f}" for name, figure in json.loads(lines.pop()).items())
        print(f"{label} {'; '.join(figures)}", *lines, sep="\n", flush=True)


def measure_apart(part: str, ways: Sequence[str], settings: Namespace) -> None:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        time_in_turn({f"{part:6}{way:9}": start(part, way, Path(folder), settings) for way in ways})


def main() -> None:
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=formatter)
    parser.add_argument("part", nargs="?", choices=PARTS, help="by default, both")
    parser.add_argument("--ways", nargs="+", help="of jit, braze, inductor, eager")
    parser.add_argument("--timeout", type=float, default=900, help="seconds for each process")
    parser.add_argument("--together", action="store_true", help="train: compiles all at once")
    parser.add_argument("--kernels", action="store_true", help="train: lists the slowest")
    parser.add_argument("--alone", metavar="WAY", help=argparse.SUPPRESS)
    settings = parser.parse_args()

    if settings.alone:
        print(json.dumps(PARTS[settings.part][0](settings.alone, settings)))
        return
    for part in [settings.part] if settings.part else PARTS:
        ways = [way for way in PARTS[part][1] if way in (settings.ways or [way])]
        measure_apart(part, ways, settings)


if __name__ == "__main__":
    main()
