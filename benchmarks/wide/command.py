"""Times Braze on models, programs and operators beside its peers, and checks every result.

A row is named "group/case shape route", such as "models/bert-base f16 1x32 onnx".
"""

import argparse
import importlib.util
import json
import math
import os
import re
import shutil
import signal
import sys
import tempfile
import time
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from wide import pool
from wide.report import report
from wide.rows import Row
from wide.settings import Settings
from wide.worker import Failure

if TYPE_CHECKING:
    from wide.case import Case
    from wide.contest import Contest

PRINTED_ROWS = 40


def parse() -> Namespace:
    cores = len(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser(prog="wide.py", description=__doc__)
    add = parser.add_argument
    add("device", choices=["cuda", "cpu"])
    add("pattern", nargs="?", default="", help="chooses rows: 'bert.*onnx|^attention/'")
    tiers = parser.add_mutually_exclusive_group().add_argument
    tier = {"dest": "tier", "action": "store_const", "default": "full"}
    tiers("--quick", const="quick", help="some cases of each kind, and no peers", **tier)
    tiers("--published", const="published", help="22 ordinary files, for the CPU", **tier)
    tiers("--tiny", const="tiny", help="a few small cases, to test the benchmark", **tier)
    add("--list", action="store_true", help="names the rows and their peers, and runs nothing")
    add("--peers", nargs="*", metavar="NAME", help="only these; with no name, none")
    add("--baseline", type=Path, metavar="FOLDER", help="has another build's Python package")
    add("--baseline-command", type=Path, metavar="FILE", help="by default FOLDER/../bin/braze")
    add("--retries", type=int, default=3, help="for a row that is slower than the baseline")
    add("--seconds", type=float, default=math.inf, help="reports what it has by then")
    add("--timeout", type=float, default=300, help="seconds for one contestant to get ready")
    add("--output", type=Path, help="a folder for rows.json, report.txt and logs")
    add("--resume", action="store_true", help="keeps the rows that the output already has")
    add("--models", type=Path, default=Path.home() / ".cache/braze-models", help="keeps exports")
    add("--threads", type=int, default=cores, help="for each contestant on the CPU")
    add("--jobs", type=int, help="workers that get ready side by side")
    add("--no-preload", action="store_true", help="each worker imports PyTorch for itself")
    arguments = parser.parse_args()

    if arguments.baseline and not (arguments.baseline / "braze/__init__.py").exists():
        parser.error(f"{arguments.baseline} has no package named braze")
    if arguments.device == "cuda":
        arguments.threads = 1
    if arguments.peers is None and arguments.tier == "quick":
        arguments.peers = []
    if arguments.peers is None and arguments.tier == "published":
        arguments.peers = [x for x in ("onnxruntime", "openvino") if importlib.util.find_spec(x)]
    arguments.jobs = arguments.jobs or max(1, cores // arguments.threads)
    arguments.output = arguments.output or Path(f"build/wide-{arguments.device}")
    return arguments


def choose(arguments: Namespace, known: dict[str, Row]) -> list["Case"]:
    from wide import catalog

    def takes_part(peer: str) -> bool:
        if arguments.peers is not None:
            return peer in arguments.peers
        return peer != "dynamic" and (peer != "openvino" or bool(importlib.util.find_spec(peer)))

    def is_chosen(label: str) -> bool:
        patterns = catalog.TIERS[arguments.tier], arguments.pattern
        return label not in known and all(re.search(each, label) for each in patterns)

    cases = (
        replace(
            case,
            routes=[route for route in case.routes if is_chosen(f"{case.label} {route}")],
            peers=[peer for peer in (*case.peers, *case.rivals) if takes_part(peer)],
        )
        for case in catalog.cases(arguments.device)
    )
    return [case for case in cases if case.routes]


class Run:
    def __init__(self, arguments: Namespace) -> None:
        self.arguments, self.start = arguments, time.perf_counter()
        self.file, self.machine = arguments.output / "rows.json", ""
        kept = json.loads(self.file.read_text())["rows"] if self.resumes() else []
        self.rows = {row.label: row for row in map(Row.from_json, kept)}

    def resumes(self) -> bool:
        return self.arguments.resume and self.file.exists()

    def save(self, rows: list[Row]) -> None:
        self.rows |= {row.label: row for row in rows}
        everything = [row.to_json() for row in self.rows.values()]
        self.file.write_text(json.dumps({"machine": self.machine, "rows": everything}))
        for row in rows:
            seconds = time.perf_counter() - self.start
            print(f"{seconds:4.0f} s {row.label}: {row.outcome.status}", file=sys.stderr)

    def add_tries(self, rows: list[Row]) -> None:
        for row in (each for each in rows if not lacked_memory(each)):
            self.rows[row.label].braze += row.braze
            self.rows[row.label].baseline += row.baseline
        self.save([self.rows[row.label] for row in rows])

    def rows_of(self, case: "Case") -> list[Row]:
        labels = (f"{case.label} {route}" for route in case.routes)
        return [self.rows[label] for label in labels if label in self.rows]

    def suspects(self, cases: list["Case"]) -> list["Case"]:
        """The rows that are slower than the baseline, worst first."""
        slower = [
            (max(row.regressions().values()), replace(case, routes=[row.route], peers=[]))
            for case in cases
            for row in self.rows_of(case)
            if row.regressions()
        ]
        return [case for _, case in sorted(slower, key=lambda pair: -pair[0])]

    def measure(self, contest: "Contest", cases: list["Case"]) -> None:
        self.machine = contest.measure_machine()
        contest.run(cases, self.arguments.jobs, self.save)
        for jobs in sorted({1 + self.arguments.jobs // 4, 1}, reverse=True):
            crowded = [case for case in cases if any(map(lacked_memory, self.rows_of(case)))]
            contest.run(crowded, jobs, self.save)

        # A first result is noisy beside other workers, so each try has fewer of them.
        jobs = self.arguments.jobs
        for _ in range(self.arguments.retries):
            jobs = max(1, jobs // 2)
            contest.run(self.suspects(choose(self.arguments, {})), jobs, self.add_tries)


def lacked_memory(row: Row) -> bool:
    outcomes = *row.braze, *row.baseline, *row.peers.values()
    return any(outcome.status == "memory" for outcome in outcomes)


def set_environment(arguments: Namespace) -> None:
    """For the workers, whose libraries read some of these as they load."""
    arguments.models.mkdir(parents=True, exist_ok=True)
    os.environ["BRAZE_MODELS"] = str(arguments.models.resolve())
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(arguments.models.resolve() / "inductor")
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    # Workers are killed, and it would warn of the semaphores that it then removes for them.
    os.environ["PYTHONWARNINGS"] = "ignore:resource_tracker"
    os.environ["OMP_NUM_THREADS"] = str(arguments.threads)
    if arguments.device == "cpu":
        os.environ["BRAZE_THREADS"] = str(arguments.threads)


def main() -> None:
    arguments = parse()
    run = Run(arguments)
    if arguments.list:
        for case in choose(arguments, run.rows):
            print(*(f"{case.label} {x}: {' '.join(case.peers)}" for x in case.routes), sep="\n")
        return

    set_environment(arguments)
    pool.start_server([] if arguments.no_preload else pool.PRELOADED)
    from wide.contest import Contest

    cases = choose(arguments, run.rows)
    if not cases and not run.rows:
        sys.exit(f"no row of the {arguments.tier} tier matches '{arguments.pattern}'")
    settings, baseline = Settings(arguments.device, arguments.threads), None
    if folder := arguments.baseline and arguments.baseline.resolve():
        command = arguments.baseline_command or folder.parent / "bin/braze"
        baseline = replace(settings, package=folder, command=command.resolve())

    logs = arguments.output.resolve() / "logs"
    if not arguments.resume:
        run.file.unlink(missing_ok=True)
        shutil.rmtree(logs, ignore_errors=True)
    logs.mkdir(parents=True, exist_ok=True)
    # So that `timeout` ends the workers too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        workers = pool.Pool(logs, Path(scratch), arguments.timeout, run.start + arguments.seconds)
        try:
            run.measure(Contest(workers, settings, baseline), cases)
        except Failure as failure:
            sys.exit(f"cannot use {arguments.device}: {failure.message}; see {logs}")
        except KeyboardInterrupt:
            print("Interrupted", file=sys.stderr)

    rows = list(run.rows.values())
    left = sum(len(case.routes) for case in choose(arguments, run.rows))
    ending = f"\n{run.machine}\n{len(rows)} rows, in {arguments.output}."
    ending += f" {left} more were not reached: go on with --resume." if left else ""
    (arguments.output / "report.txt").write_text(f"{report(rows)}\n{ending}\n")
    print(f"\n{report(rows, PRINTED_ROWS)}\n{ending}")
