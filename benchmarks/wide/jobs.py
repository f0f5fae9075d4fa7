"""What a worker process does. The parent calls the methods of one of these by name."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass, field

import torch

import braze
from measure import COPIED_BYTES, copy_rate
from wide import catalog, contestants, timing
from wide.footprint import Footprint
from wide.referee import Truth, find_truth
from wide.settings import Settings
from wide.sketch import Sketch


@dataclass(frozen=True)
class Timed:
    seconds: float
    # The results to check, by the call that gave them.
    results: dict[str, list[Sketch]]
    peak_bytes: dict[str, int] = field(default_factory=dict)


class Job:
    def __init__(self, settings: Settings, clock: Callable[[], float]) -> None:
        """The clock stands still while the process is paused."""
        self.settings, self.clock = settings, clock

    def describe(self) -> str:
        description = braze.Device(self.settings.device).description
        return f"{description}; PyTorch {torch.__version__}"

    def copy_rate(self) -> float:
        """The bytes that a large copy reads and writes in a second."""
        if self.settings.device == "cuda":
            return 1e6 * copy_rate()
        source = torch.ones(COPIED_BYTES // 16)
        copy = torch.zeros_like(source).copy_
        return 2 * source.nbytes / timing.turn(lambda: copy(source), "cpu")

    def make_file(self, label: str) -> None:
        catalog.find(label, self.settings.device).file.made()

    def truth(self, label: str) -> Truth:
        return find_truth(catalog.find(label, self.settings.device), self.settings)

    def get_ready(self, label: str, name: str) -> Timed:
        """Gives the time to the first result."""
        self.case = case = catalog.find(label, self.settings.device)
        self.contestant = contestant = contestants.make(name, case, self.settings)
        inputs = contestant.place(case.draw(case.shape, self.settings.device))

        footprint = Footprint(self.settings.device)
        start = self.clock()
        contestant.load()
        call = contestant.bind(inputs)
        results = call()
        first = self.clock() - start
        peak_bytes = footprint.peaks() if contestant.is_in_process else {}
        sketches = {"first": contestant.sketches(results)}
        del results

        contestant.warm(call)
        self.turn, results = contestant.repeat(inputs, call)
        sketches["repeated"] = contestant.sketches(results)
        if torch.cuda.is_initialized():
            torch.cuda.empty_cache()
        return Timed(first, sketches, peak_bytes)

    def take_turn(self) -> float:
        return self.turn()

    def fresh(self) -> Timed | None:
        """Gives the median of the first calls at shapes that it has not seen."""
        if not self.contestant.takes_fresh_shapes:
            return None
        times = []
        for shape in self.case.fresh_shapes:
            inputs = self.contestant.place(self.case.draw(shape, self.settings.device))
            call = self.contestant.bind(inputs)
            start = self.clock()
            results = call()
            times.append(self.clock() - start)
        return Timed(statistics.median(times), {"fresh": self.contestant.sketches(results)})
