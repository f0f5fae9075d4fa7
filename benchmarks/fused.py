"""Times fused programs on an NVIDIA GPU beside the copy rate and other compilers.

Columns: braze is @braze.jit and backend is torch.compile(backend="braze"), both with every size
symbolic; sliced is @braze.jit on inputs with gaps, and general on gaps that only its general
variants take; eager is PyTorch; dynamic and static are Inductor; xla is JAX. Every result is
checked against float64 before it is timed.
"""

import argparse
import json
import multiprocessing
import os
import re
import statistics
import sys
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path

import torch

from measure import Case, WrongResultError, copy_rate, wait_for_best_variants
from peers import OURS, PEERS, NoRowsError
from workloads import UNTUNED, WORKLOADS, Shape

COLUMNS = OURS | PEERS
BY_NAME = {workload.name: workload for workload in WORKLOADS + UNTUNED}
# A case is large if moving its bytes at the copy rate takes this long.
LARGE_MICROSECONDS = 20
# Each holds gigabytes of the GPU's memory while it fills Inductor's cache.
MOST_WARMING_PROCESSES = 12

Selection = dict[str, list[Shape]]
# The microseconds, or what went wrong, or None if the column does not apply.
Outcome = float | str | None


@dataclass
class Row:
    workload: str
    shape: Shape
    floor: float
    microseconds: dict[str, float] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)

    @property
    def best_peer(self) -> float | None:
        return min(
            (self.microseconds[peer] for peer in PEERS if peer in self.microseconds), default=None
        )


def label(workload: str, shape: Shape) -> str:
    return f"{workload} {'x'.join(map(str, shape))}"


def select(pattern: str) -> Selection:
    chosen = {
        name: [shape for shape in workload.shapes if re.search(pattern, label(name, shape))]
        for name, workload in BY_NAME.items()
    }
    return {name: shapes for name, shapes in chosen.items() if shapes}


def measure(column: str, name: str, shapes: list[Shape]) -> list[Outcome]:
    torch.manual_seed(0)
    microseconds = COLUMNS[column](BY_NAME[name])
    outcomes: list[Outcome] = []
    for shape in shapes:
        try:
            outcomes.append(microseconds(Case.draw(BY_NAME[name], shape)))
        except NoRowsError:
            outcomes.append(None)
        except WrongResultError as error:
            outcomes.append(f"wrong: {error}")
        except Exception as error:
            outcomes.append(f"failed: {type(error).__name__}: {str(error)[:400]}")
    return outcomes


def fill_cache(column: str, name: str, shapes: list[Shape]) -> None:
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    COLUMNS[column](BY_NAME[name])  # For its settings.
    function = torch.compile(BY_NAME[name].pytorch, fullgraph=True, dynamic=column == "dynamic")
    for shape in shapes:
        with torch.device("cuda"):
            inputs = BY_NAME[name].inputs(*shape)
        function(*inputs)
        del inputs
        torch.cuda.empty_cache()


def compile_side_by_side(columns: list[str], selection: Selection, timeout: float) -> None:
    """Inductor takes minutes for these one by one. It tunes again, alone, when it is timed."""
    jobs = [
        (column, name, shapes)
        for column in columns
        if column in ("static", "dynamic")
        for name, shapes in selection.items()
    ]
    if jobs:
        count = min(len(jobs), os.cpu_count() or 1, MOST_WARMING_PROCESSES)
        with multiprocessing.get_context("spawn").Pool(count) as pool:
            pool.starmap_async(fill_cache, jobs, chunksize=1).wait(timeout)


def measure_apart(column: str, selection: Selection, timeout: float) -> Iterator[list[Outcome]]:
    """In a process of its own, which is given up when the column's time is over."""
    deadline = time.monotonic() + timeout
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        pending = [pool.apply_async(measure, (column, *item)) for item in selection.items()]
        for result, shapes in zip(pending, selection.values(), strict=True):
            result.wait(max(deadline - time.monotonic(), 0))
            yield result.get() if result.ready() else [f"timeout: after {timeout} s"] * len(shapes)


def measure_column(column: str, selection: Selection, timeout: float) -> list[Outcome]:
    if column in ("braze", "sliced", "general", "eager"):
        parts = [measure(column, *item) for item in selection.items()]
    else:
        torch.cuda.empty_cache()
        parts = list(measure_apart(column, selection, timeout))
    return [outcome for part in parts for outcome in part]


def print_table(rows: list[Row], columns: list[str]) -> None:
    def cell(row: Row, column: str) -> str:
        if column in row.failures:
            return row.failures[column].partition(":")[0]
        if column not in row.microseconds:
            return "-"
        return f"{row.microseconds[column]:.1f} {row.floor / row.microseconds[column]:4.0%}"

    print(f"{'':32}{'floor':>7}", *(f"{column:>12}" for column in columns), "  best peer / braze")
    for row in rows:
        ours, peer = row.microseconds.get("braze"), row.best_peer
        print(
            f"{label(row.workload, row.shape):32}{row.floor:7.1f}",
            *(f"{cell(row, column):>12}" for column in columns),
            f"{peer / ours:7.2f}" if ours and peer else "",
        )
    for row in rows:
        for column, failure in row.failures.items():
            print(f"{label(row.workload, row.shape)}, {column}: {failure}")


def print_means(rows: list[Row], columns: list[str]) -> None:
    def print_mean(title: str, ratios: list[float], style: str) -> None:
        if ratios:
            mean, least = statistics.geometric_mean(ratios), min(ratios)
            print(f"{title}: {mean:{style}} over {len(ratios)} cases, at least {least:{style}}")

    listed = [row for row in rows if BY_NAME[row.workload] not in UNTUNED]
    large = [row for row in listed if row.floor >= LARGE_MICROSECONDS]
    small = [row for row in listed if row.floor < LARGE_MICROSECONDS]

    print("\nGeometric means")
    for column in columns:
        shares = [row.floor / t for row in large if (t := row.microseconds.get(column))]
        print_mean(f"large, {column}, of the copy rate", shares, ".1%")
    shares = [row.floor / t for row in large if (t := row.best_peer)]
    print_mean("large, best peer, of the copy rate", shares, ".1%")
    for title, group in (("large", large), ("small", small)):
        pairs = [(row.best_peer, row.microseconds.get("braze")) for row in group]
        speedups = [peer / ours for peer, ours in pairs if peer and ours]
        print_mean(f"{title}, best peer / braze", speedups, ".2f")


def draw(rows: list[Row], columns: list[str], path: Path) -> None:
    from matplotlib.figure import Figure

    large = [row for row in rows if row.floor >= LARGE_MICROSECONDS]
    figure = Figure(figsize=(9, 1.3 + 0.25 * len(large)), layout="constrained")
    axes = figure.subplots()
    names = {
        "braze": "Braze, compiled once",
        "backend": "Braze under torch.compile",
        "eager": "Eager PyTorch",
        "dynamic": "Inductor, dynamic",
        "static": "Inductor, each shape",
        "xla": "XLA, each shape",
    }
    for column in (column for column in columns if column in names):
        places = [place for place, row in enumerate(large) if column in row.microseconds]
        shares = [100 * large[place].floor / large[place].microseconds[column] for place in places]
        if column == "braze":
            axes.barh(places, shares, 0.7, color="#e9b872", label=names[column])
        else:
            marker = "*xvos"[list(names).index(column) - 1]
            axes.plot(shares, places, marker, markersize=5, label=names[column])

    axes.set_yticks(range(len(large)), [label(row.workload, row.shape) for row in large], size=8)
    axes.set(xlabel=f"% of the copy rate of an {torch.cuda.get_device_name()}", xlim=(0, None))
    axes.set_ylim(len(large) - 0.4, -0.6)
    axes.axvline(100, color="gray", linewidth=0.7)
    figure.legend(loc="outside upper center", ncols=3, frameon=False, fontsize=9)
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="chooses cases: 'softmax|rope 8x'")
    parser.add_argument("--columns", nargs="+", choices=COLUMNS, default=list(COLUMNS))
    parser.add_argument(
        "--fast", dest="columns", action="store_const", const=["braze"], help="--columns braze"
    )
    parser.add_argument("--timeout", type=float, default=240, help="seconds for each compiler")
    parser.add_argument("--json", type=Path, help="a file for the figures")
    parser.add_argument("--chart", type=Path, help="a picture of the large cases, such as a.svg")
    arguments = parser.parse_args()

    if not (selection := select(arguments.pattern)):
        parser.error(f"no case matches '{arguments.pattern}'")
    if not torch.cuda.is_available():
        parser.error("this needs an NVIDIA GPU")

    wait_for_best_variants()
    compile_side_by_side(arguments.columns, selection, arguments.timeout)
    rate = copy_rate()
    rows = [
        Row(name, shape, Case.draw(BY_NAME[name], shape).moved_bytes() / rate)
        for name, shapes in selection.items()
        for shape in shapes
    ]

    for column in arguments.columns:
        start = time.monotonic()
        outcomes = measure_column(column, selection, arguments.timeout)
        for row, outcome in zip(rows, outcomes, strict=True):
            if outcome is not None:
                (row.failures if isinstance(outcome, str) else row.microseconds)[column] = outcome
        print(f"{column}: {time.monotonic() - start:.0f} s", file=sys.stderr, flush=True)
        if arguments.json:
            arguments.json.write_text(json.dumps([asdict(row) for row in rows], indent=1))

    print(f"{torch.cuda.get_device_name()}, copying {rate / 1e6:.2f} TB/s; microseconds a call")
    print_table(rows, arguments.columns)
    print_means(rows, arguments.columns)
    if arguments.chart:
        draw(rows, arguments.columns, arguments.chart)
    sys.exit(any(column in OURS for row in rows for column in row.failures))


if __name__ == "__main__":
    main()
