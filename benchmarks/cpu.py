"""Times Braze on the CPU beside onnxruntime and PyTorch, in f32 and with the same threads.

kernels: the fused workloads, in the cache and far beyond it. Each is checked before it is timed.
start: the first result of a new process.
"""

import argparse
import ctypes
import os
import statistics
import sys
import tempfile
from pathlib import Path

PARTS = ("kernels", "start")
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4


def keep_freed_memory() -> None:
    """Otherwise PyTorch would spend most of a large case on the page faults of its result."""
    libc = ctypes.CDLL(None)
    libc.mallopt(M_MMAP_MAX, 0)
    libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)


def print_mean(title: str, ratios: list[float]) -> None:
    if ratios:
        mean, least = statistics.geometric_mean(ratios), min(ratios)
        print(f"{title}: {mean:.2f} over {len(ratios)} cases, at least {least:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="chooses cases: 'softmax|rope'")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--peers", nargs="*", choices=("eager", "inductor", "onnxruntime"))
    parser.add_argument("--scale", type=int, default=1, help="makes the large cases so much larger")
    parser.add_argument("--rounds", type=int, default=3, help="turns that each contestant gets")
    parser.add_argument(
        "--cpu-time", action="store_true", help="not the wall's: for one thread on a busy machine"
    )
    parser.add_argument(
        "--folder",
        type=Path,
        default=Path(tempfile.gettempdir(), f"braze-models-{os.getuid()}"),
        help="keeps the exported models",
    )
    settings = parser.parse_args()
    if settings.peers is None:
        settings.peers = ["eager", "inductor", "onnxruntime"]

    # The libraries read these as they load.
    os.environ["OMP_NUM_THREADS"] = os.environ["BRAZE_THREADS"] = str(settings.threads)
    keep_freed_memory()
    import cpu_kernels
    import cpu_start
    from measure import wait_for_best_variants

    wait_for_best_variants()
    settings.folder.mkdir(parents=True, exist_ok=True)
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    for part, run in zip(PARTS, (cpu_kernels.run, cpu_start.run), strict=True):
        if part in settings.parts:
            for title, ratios in run(settings).items():
                print_mean(title, ratios)
            print()


if __name__ == "__main__":
    main()
