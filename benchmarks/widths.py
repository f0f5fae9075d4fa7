"""Sweeps row reductions over many widths on an NVIDIA GPU, as a share of the copy rate.

Each program is compiled once, with both sizes symbolic, and reads the same bytes at every width.
"""

import argparse
import json
import math
import re
import statistics
import sys
from collections.abc import Iterator
from itertools import count
from pathlib import Path

import numpy as np
import torch

import braze
from measure import Case, WrongResultError, copy_rate, wait_for_best_variants
from workloads import SWEPT, Workload

INPUT_BYTES = 256 << 20
WIDEST = 1 << 18
SHOWN = 12

Shares = dict[int, float]


def primes_from(start: int) -> Iterator[int]:
    return (n for n in count(start) if all(n % d for d in range(2, math.isqrt(n) + 1)))


def choose_widths(total: int) -> list[int]:
    """Spread evenly on a log scale: in turn as they fall, multiples of 8, and primes."""
    widths = {1 << power for power in range(WIDEST.bit_length())}
    spread = np.geomspace(1, WIDEST, max(total - len(widths), 0) + 2)[1:-1]
    for index, start in enumerate(map(int, spread)):
        kinds = [count(start), count(start - start % 8 + 8, 8), primes_from(start)]
        widths.add(next(width for width in kinds[index % 3] if width not in widths))
    return sorted(widths)


def sweep(workload: Workload, widths: list[int], rate: float) -> Shares:
    """A wrong result counts as 0."""
    function, shares = workload.jit(), {}
    for width in widths:
        case = Case.draw(workload, (INPUT_BYTES // 2 // width, width))
        try:
            shares[width] = case.moved_bytes() / rate / case.microseconds(function, pause=0.02)
        except WrongResultError as error:
            print(f"{workload.name} at width {width}: {error}")
            shares[width] = 0
    return shares


def draw(sweeps: dict[str, Shares], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.5), layout="constrained")
    axes = figure.subplots()
    for name, shares in sweeps.items():
        axes.plot(list(shares), [100 * share for share in shares.values()], ".", label=name)
    axes.set_xscale("log", base=2)
    axes.set(xlabel="width of a row", ylabel="% of the copy rate", ylim=(0, None))
    axes.set_title(torch.cuda.get_device_name())
    axes.legend(loc="lower left")
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="of softmax, layer_norm, row_sum")
    parser.add_argument("--count", type=int, default=300, help="of widths")
    parser.add_argument("--widths", type=int, nargs="+", help="these instead")
    parser.add_argument("--json", type=Path, help="a file for the figures")
    parser.add_argument("--chart", type=Path, help="a picture, such as a.svg")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("this needs an NVIDIA GPU")

    wait_for_best_variants()
    rate, widths = copy_rate(), arguments.widths or choose_widths(arguments.count)
    sweeps = {}
    for workload in (each for each in SWEPT if re.search(arguments.pattern, each.name)):
        before = braze.stats()
        shares = sweeps[workload.name] = sweep(workload, widths, rate)
        after = braze.stats()

        kernels = after.compiles + after.cache_hits - before.compiles - before.cache_hits
        median, slowest = statistics.median(shares.values()), sorted(shares, key=shares.get)[:SHOWN]
        print(f"{workload.name}: {len(widths)} widths, {kernels} kernels, median {median:.0%}")
        print("  slowest:", ", ".join(f"{width} {shares[width]:.0%}" for width in slowest))
        if arguments.json:
            arguments.json.write_text(json.dumps(sweeps))

    if arguments.chart:
        draw(sweeps, arguments.chart)
    sys.exit(any(0 in shares.values() for shares in sweeps.values()))


if __name__ == "__main__":
    main()
