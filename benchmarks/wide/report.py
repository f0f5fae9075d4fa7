"""The rows as text: the worst gap first, then means by group, regressions and failures."""

import math
import statistics
from collections.abc import Iterable, Sequence

from wide.rows import MARGINS, SLOWER, Row

MESSAGE_WIDTH = 150
MEMORY_HEADS = {"tensors": "tensors MB", "resident": "resident MB"}


def cell(value: float | None, form: str = ".2f", scale: float = 1) -> str:
    return "" if value is None else format(scale * value, form)


def table(title: str, heads: Sequence[str], lines: Sequence[Sequence[str]]) -> list[str]:
    """Without the columns that are empty."""
    if not lines:
        return []
    columns = [column for column in zip((title, *heads), *lines, strict=True) if any(column[1:])]
    first, *others = ([*map(str, column)] for column in columns)
    aligned = [[x.ljust(max(map(len, first))) for x in first]]
    aligned += [[x.rjust(max(map(len, column))) for x in column] for column in others]
    return ["  ".join(line).rstrip() for line in zip(*aligned, strict=True)] + [""]


def gap(row: Row) -> tuple[bool, float, float]:
    """Failures come first, and rows without a peer last."""
    speedups = [x for kind in ("repeated", "fresh") if (x := row.speedup(kind))]
    slowdown = row.slowdown("repeated") or 1
    return row.outcome.status == "ok", min(speedups, default=math.inf), -slowdown


def row_line(row: Row) -> list[str]:
    ours, (seconds, peer) = row.outcome, row.best_peer("repeated") or (None, "")
    theirs = row.peers[peer].peak_bytes if peer else {}
    memory = [each.get(kind) for kind in MEMORY_HEADS for each in (ours.peak_bytes, theirs)]
    return [
        row.label,
        cell(ours.time("repeated"), ".4g", 1e3) or ours.status,
        peer,
        cell(seconds, ".4g", 1e3),
        cell(row.speedup("repeated")),
        cell(row.share(), ".0%"),
        cell(ours.time("fresh"), ".4g", 1e3),
        cell(row.speedup("fresh")),
        cell(ours.time("first")),
        *(cell(count, ".1f", 1e-6) for count in memory),
        *(cell(row.slowdown(kind)) for kind in MARGINS),
    ]


def mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value]
    return statistics.geometric_mean(known) if known else None


def group_line(name: str, rows: Sequence[Row]) -> list[str]:
    speedups = [x for row in rows if (x := row.speedup("repeated"))]
    return [
        name,
        f"{sum(row.outcome.status == 'ok' for row in rows)}/{len(rows)}",
        cell(mean(speedups)),
        cell(min(speedups, default=None)),
        cell(mean(row.speedup("fresh") for row in rows)),
        cell(mean(row.share() for row in rows), ".0%"),
        *(cell(mean(row.slowdown(kind) for row in rows)) for kind in MARGINS),
    ]


def failures(rows: Sequence[Row]) -> list[str]:
    outcomes = {row.label: row.outcome for row in rows}
    for row in (each for each in rows if each.outcome.status != "unjudged"):
        outcomes |= {f"{row.case} {name}": outcome for name, outcome in row.peers.items()}
        if row.outcome.status == "ok":
            outcomes |= {f"{row.label} baseline": outcome for outcome in row.baseline[:1]}
    return [
        f"{label}: {outcome.status}: {outcome.message[:MESSAGE_WIDTH]}"
        for label, outcome in outcomes.items()
        if outcome.status != "ok"
    ]


def comparison(rows: Sequence[Row]) -> list[str]:
    slower = [row for row in rows if row.regressions()]
    slower.sort(key=lambda row: -max(row.regressions().values()))
    lines = [
        [row.label, *(cell(row.regressions().get(kind)) for kind in MARGINS), str(len(row.braze))]
        for row in slower
    ]
    broken = [f"{row.label} worked in the baseline" for row in rows if row.is_broken()]
    verdict = (
        f"Beside the baseline, {len(slower)} of {len(rows)} rows are more than "
        f"{SLOWER - 1:.0%} slower, and {len(broken)} no longer work."
    )
    return [*table("Time over the baseline's", [*MARGINS, "tries"], lines), *broken, verdict]


def report(rows: Sequence[Row], most_rows: int | None = None) -> str:
    changes = [f"{kind}/base" for kind in MARGINS]
    heads = ["ms", "best peer", "ms", "speed-up", "of copy", "fresh ms", "speed-up", "first s"]
    heads += [each for head in MEMORY_HEADS.values() for each in (head, "peer's")]
    worst = [row_line(row) for row in sorted(rows, key=gap)[:most_rows]]
    lines = table("Worst gap first", heads + changes, worst)

    groups: dict[str, list[Row]] = {}
    for row in sorted(rows, key=lambda row: row.group):
        groups.setdefault(row.group, []).append(row)
    means = [group_line(*group) for group in (*groups.items(), ("all", rows))]
    heads = ["right", "speed-up", "lowest", "fresh", "of copy"]
    lines += table("Geometric means", heads + changes, means)

    if failed := failures(rows):
        lines += [*failed, ""]
    if any(row.baseline for row in rows):
        lines += comparison(rows)
    return "\n".join(lines).rstrip()
