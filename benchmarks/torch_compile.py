"""Braze beside Inductor on an NVIDIA GPU, each in a fresh process with empty caches.

call    a fused function: the time to its first result, and the host's time for one small call
train   a training step of GPT-2 (124M, bf16 autocast, dropout, AdamW) at changing lengths
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import torch

from workloads import WORKLOADS

Figures = dict[str, float]

WORKLOAD = next(each for each in WORKLOADS if each.name == "add_layernorm")
# Fewer than the driver queues, so that no call waits for the GPU.
CALLS_PER_ROUND, ROUNDS = 300, 41
BATCH, SHORTEST, LONGEST = 8, 64, 1024
WARM_STEPS, STEPS = 20, 60
CACHES = ["BRAZE_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH"]


def compiled(function: Callable[..., Any], way: str) -> Callable[..., Any]:
    if way == "jit":
        return WORKLOAD.jit()
    return function if way == "eager" else torch.compile(function, backend=way, dynamic=True)


def first_and_call(way: str) -> Figures:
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


def train(way: str) -> Figures:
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
    first, _ = run(lengths[:1])
    run(lengths[1:-STEPS])
    torch.cuda.reset_peak_memory_stats()
    seconds, loss = run(lengths[-STEPS:])
    return {
        "first step, s": first,
        "a step, ms": 1e3 * seconds / STEPS,
        "peak memory, GiB": torch.cuda.max_memory_allocated() / 2**30,
        "last loss": loss,
    }


PARTS: dict[str, tuple[Callable[[str], Figures], list[str]]] = {
    "call": (first_and_call, ["jit", "braze", "inductor", "eager"]),
    "train": (train, ["braze", "inductor", "eager"]),
}


def measure_apart(part: str, way: str, timeout: float) -> str:
    with tempfile.TemporaryDirectory() as folder:
        caches = {name: f"{folder}/{name}" for name in CACHES}
        command = [sys.executable, __file__, part, "--alone", way]
        try:
            result = subprocess.run(
                command, env=os.environ | caches, capture_output=True, text=True, timeout=timeout
            )
        except subprocess.TimeoutExpired:
            return f"not done after {timeout} s"
    if result.returncode != 0:
        return f"failed: {result.stderr[-1500:]}"
    figures = json.loads(result.stdout.splitlines()[-1])
    return "; ".join(f"{name}: {figure:.2f}" for name, figure in figures.items())


def main() -> None:
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=formatter)
    parser.add_argument("part", nargs="?", choices=PARTS, help="by default, both")
    parser.add_argument("--ways", nargs="+", help="of jit, braze, inductor, eager")
    parser.add_argument("--timeout", type=float, default=300, help="seconds for each process")
    parser.add_argument("--alone", metavar="WAY", help="measures one in this process, as JSON")
    arguments = parser.parse_args()

    if arguments.alone:
        print(json.dumps(PARTS[arguments.part][0](arguments.alone)))
        return
    for part in [arguments.part] if arguments.part else PARTS:
        for way in PARTS[part][1]:
            if way in (arguments.ways or [way]):
                print(f"{part:6}{way:9}", measure_apart(part, way, arguments.timeout), flush=True)


if __name__ == "__main__":
    main()
