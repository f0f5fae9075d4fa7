"""What was measured, and the ratios that follow from it. All times are in seconds."""

from dataclasses import asdict, dataclass, field
from typing import Any

# Beside the baseline, a time is slower if it exceeds both this ratio and its own margin, which is
# about the least difference that two runs of one build do not show.
SLOWER = 1.05
MARGINS = {"repeated": 0.3e-6, "fresh": 20e-6, "first": 0.02}


@dataclass
class Outcome:
    """The status is "ok", a worker.Failure's, or "unjudged" if the export or referee failed."""

    status: str = "ok"
    message: str = ""
    times: dict[str, float] = field(default_factory=dict)
    # Its time in each turn, whose spread is the noise.
    turns: list[float] = field(default_factory=list)
    # See footprint.Footprint.
    peak_bytes: dict[str, int] = field(default_factory=dict)

    def time(self, kind: str) -> float | None:
        return self.times.get(kind) if self.status == "ok" else None


@dataclass
class Row:
    """One of Braze's routes through one case."""

    case: str
    route: str
    # An outcome for each time that the builds were compared. The peers ran beside the first.
    braze: list[Outcome]
    baseline: list[Outcome]
    peers: dict[str, Outcome]
    # The time of copying the case's bytes, if memory bounds it.
    floor: float | None = None

    @property
    def label(self) -> str:
        return f"{self.case} {self.route}"

    @property
    def group(self) -> str:
        return f"{self.case.partition('/')[0]} {self.route}"

    @property
    def outcome(self) -> Outcome:
        """Braze's first failure, or else its first outcome."""
        return next((each for each in self.braze if each.status != "ok"), self.braze[0])

    def best_peer(self, kind: str) -> tuple[float, str] | None:
        times = ((outcome.time(kind), name) for name, outcome in self.peers.items())
        return min((pair for pair in times if pair[0]), default=None)

    def speedup(self, kind: str) -> float | None:
        ours, best = self.outcome.time(kind), self.best_peer(kind)
        return best[0] / ours if ours and best else None

    def share(self) -> float | None:
        ours = self.outcome.time("repeated")
        return self.floor / ours if ours and self.floor else None

    def builds(self, kind: str) -> tuple[float, float] | None:
        """The best time of Braze, and that of the baseline."""
        now, before = (
            [time for outcome in outcomes if (time := outcome.time(kind))]
            for outcomes in (self.braze, self.baseline)
        )
        return (min(now), min(before)) if now and before else None

    def slowdown(self, kind: str) -> float | None:
        builds = self.builds(kind)
        return builds[0] / builds[1] if builds else None

    def regressions(self) -> dict[str, float]:
        pairs = {kind: pair for kind in MARGINS if (pair := self.builds(kind))}
        return {
            kind: now / before
            for kind, (now, before) in pairs.items()
            if now > max(SLOWER * before, before + MARGINS[kind])
        }

    def is_broken(self) -> bool:
        """It worked in the baseline."""
        return self.outcome.status != "ok" and any(each.status == "ok" for each in self.baseline)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @staticmethod
    def from_json(row: dict[str, Any]) -> "Row":
        builds = {key: [Outcome(**each) for each in row[key]] for key in ("braze", "baseline")}
        peers = {name: Outcome(**each) for name, each in row["peers"].items()}
        return Row(**row | builds | {"peers": peers})
