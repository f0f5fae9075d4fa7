"""The course of a run. For each case: the truth, then everyone gets ready, then they take turns."""

import asyncio
import collections
import contextlib
import random
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from wide import timing
from wide.case import Case
from wide.contestants import reads_file
from wide.jobs import Timed
from wide.pool import Pool, Worker
from wide.referee import Truth
from wide.rows import Outcome, Row
from wide.settings import Settings
from wide.sketch import fault
from wide.worker import Failure

ROUNDS, FEWEST_ROUNDS = 5, 2
# A case whose turns have taken this long stops at the fewest rounds.
CASE_SECONDS = 2
# Cases that get ready within this time share a pause.
GATHERING_SECONDS = 0.5
# These get ready first, so that the others do not hold their memory for minutes.
SLOW_PEERS = ("inductor", "dynamic", "flex")
# Beside a GPU, onnxruntime only referees.
REFEREE_THREADS = 4


@dataclass
class Entry:
    """A contestant in one case."""

    name: str
    settings: Settings
    outcome: Outcome = field(default_factory=Outcome)
    worker: Worker | None = None

    @property
    def title(self) -> str:
        return f"{self.name} baseline" if self.settings.package else self.name

    def fail(self, status: str, message: str) -> None:
        if self.outcome.status == "ok":
            self.outcome.status, self.outcome.message = status, message

    @contextlib.contextmanager
    def failures(self) -> Iterator[None]:
        try:
            yield
        except Failure as failure:
            self.fail(failure.status, failure.message)
            self.worker.end()
            self.worker = None

    def record(self, kind: str, timed: Timed, case: Case, truth: Truth) -> None:
        """One whose results are wrong is still timed, but counts in no ratio."""
        self.outcome.times[kind] = timed.seconds
        self.outcome.peak_bytes |= timed.peak_bytes
        by_shape = truth.of_file if reads_file(self.name) else truth.of_function
        expected = by_shape[case.fresh_shapes[-1] if kind == "fresh" else case.shape]
        for call, results in timed.results.items():
            if problem := fault(results, expected):
                self.fail("wrong", f"in the {call} call, {problem}")


class Contest:
    def __init__(self, pool: Pool, settings: Settings, baseline: Settings | None) -> None:
        self.pool, self.settings, self.baseline = pool, settings, baseline
        self.truths: dict[str, Truth] = {}
        self.random = random.Random()

    def measure_machine(self) -> str:
        with self.pool.worker(self.settings, "machine") as worker:
            self.copy_rate = worker.ask_alone("copy_rate")
            return f"{worker.ask_alone('describe')}; copies {self.copy_rate / 1e9:.0f} GB/s"

    def run(self, cases: Sequence[Case], jobs: int, done: Callable[[list[Row]], None]) -> None:
        """Returns at the pool's deadline at the latest. `jobs` workers get ready at a time."""
        if cases and (seconds := self.pool.deadline - time.perf_counter()) > 0:
            with contextlib.suppress(asyncio.TimeoutError):
                asyncio.run(asyncio.wait_for(self.run_all(cases, jobs, done), seconds))
            self.pool.reap()

    async def run_all(
        self, cases: Sequence[Case], jobs: int, done: Callable[[list[Row]], None]
    ) -> None:
        self.slots = asyncio.Semaphore(jobs)
        # Contestants that are ready hold their memory until the last of their case is.
        self.open_cases = asyncio.Semaphore(jobs)
        self.file_locks: dict[str, asyncio.Lock] = collections.defaultdict(asyncio.Lock)
        self.ready: list[tuple[Case, list[Entry], asyncio.Future[None]]] = []

        async def one(case: Case) -> None:
            rows = await self.run_case(case)
            # The deadline may have cut its turns short.
            if time.perf_counter() < self.pool.deadline:
                done(rows)

        tasks = asyncio.gather(*map(one, cases))
        try:
            while not tasks.done():
                await asyncio.wait([tasks], timeout=GATHERING_SECONDS)
                self.time_those_ready()
            tasks.result()
        finally:
            tasks.cancel()
            await asyncio.gather(tasks, return_exceptions=True)

    async def run_case(self, case: Case) -> list[Row]:
        builds = [self.settings, *([self.baseline] if self.baseline else [])]
        ours = {route: [Entry(route, build) for build in builds] for route in case.routes}
        peers = [Entry(name, self.settings) for name in case.peers]
        # The two builds start together, so that their first results meet the same load.
        entries = [*peers, *(x for both in ours.values() for x in self.shuffled(both))]

        try:
            with contextlib.ExitStack() as workers:
                await self.make_file(case)
                async with self.open_cases:
                    await self.find_truth(case)
                    for is_slow in True, False:
                        stage = (x for x in entries if (x.name in SLOW_PEERS) == is_slow)
                        await asyncio.gather(*(self.get_ready(case, x, workers) for x in stage))
                    self.ready.append((case, entries, timed := asyncio.Future()))
                    await timed
        except Failure as failure:
            status = failure.status if failure.status == "memory" else "unjudged"
            for entry in entries:
                entry.fail(status, failure.message)

        truth = self.truths.get(case.label)
        floor = truth.moved_bytes / self.copy_rate if truth and case.memory_bound else None
        theirs = {peer.name: peer.outcome for peer in peers}
        return [
            Row(case.label, route, [now.outcome], [x.outcome for x in before], theirs, floor)
            for route, (now, *before) in ours.items()
        ]

    def shuffled(self, entries: list[Entry]) -> list[Entry]:
        return self.random.sample(entries, len(entries))

    async def make_file(self, case: Case) -> None:
        """An export has a process to itself; a file that is not kept is the referee's to write."""
        if case.file and case.file.kept:
            async with self.file_locks[case.file.name]:
                if not case.file.path().exists():
                    async with self.open_cases, self.slots:
                        with self.pool.worker(self.settings, f"{case.label} export") as worker:
                            await worker.ask("make_file", case.label)

    async def find_truth(self, case: Case) -> None:
        if case.label not in self.truths:
            settings = self.settings
            if settings.device != "cpu":
                settings = replace(settings, threads=REFEREE_THREADS)
            async with self.slots:
                with self.pool.worker(settings, f"{case.label} referee") as worker:
                    self.truths[case.label] = await worker.ask("truth", case.label)

    async def get_ready(self, case: Case, entry: Entry, workers: contextlib.ExitStack) -> None:
        async with self.slots:
            title = f"{case.label} {entry.title}"
            entry.worker = workers.enter_context(self.pool.worker(entry.settings, title))
            with entry.failures():
                timed = await entry.worker.ask("get_ready", case.label, entry.name)
                entry.record("first", timed, case, self.truths[case.label])

    def time_those_ready(self) -> None:
        if self.ready:
            with self.pool.pause():
                while self.ready:
                    case, entries, timed = self.ready.pop(0)
                    self.take_turns(case, entries)
                    timed.set_result(None)

    def take_turns(self, case: Case, entries: list[Entry]) -> None:
        def in_turn() -> list[Entry]:
            return self.shuffled([entry for entry in entries if entry.worker])

        start = time.perf_counter()
        for done in range(ROUNDS):
            if done >= FEWEST_ROUNDS and time.perf_counter() - start > CASE_SECONDS:
                break
            for entry in in_turn():
                with entry.failures():
                    turns = entry.outcome.turns
                    turns.append(entry.worker.ask_alone("take_turn"))
                    entry.outcome.times["repeated"] = timing.summary(turns, self.settings.device)

        # Last, since they may start compiles in the background.
        for entry in in_turn() if case.fresh_step else ():
            with entry.failures():
                if timed := entry.worker.ask_alone("fresh"):
                    entry.record("fresh", timed, case, self.truths[case.label])
