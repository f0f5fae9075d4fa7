"""How calls on the CPU are timed against each other, and how onnxruntime is set up."""

import math
import time
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

import onnxruntime

Call = Callable[[], object]
Ratios = dict[str, list[float]]

TURN_SECONDS = 0.04
LEAST_CALLS = 2
# Long enough for the last contestant's threads to stop spinning.
PAUSE_SECONDS = 0.06


def best_seconds(calls: dict[str, Call], settings: Namespace) -> dict[str, float]:
    """Each one's quickest call, over turns that they take in rotation."""
    clock = time.process_time if settings.cpu_time else time.perf_counter
    best = dict.fromkeys(calls, math.inf)
    for _ in range(settings.rounds):
        for name, call in calls.items():
            time.sleep(PAUSE_SECONDS * (settings.threads > 1))
            end, count = clock() + TURN_SECONDS, 0
            while (start := clock()) < end or count < LEAST_CALLS:
                call()
                best[name] = min(best[name], clock() - start)
                count += 1
    return best


def open_session(path: Path, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
