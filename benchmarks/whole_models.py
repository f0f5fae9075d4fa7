"""Turns the wide benchmark's rows for whole ONNX models into the manual's table and chart."""

import argparse
import json
import math
import statistics
from dataclasses import dataclass
from html import escape
from pathlib import Path

from wide.rows import Row

GROUPS = {"models": "Tuned on", "untuned": "Not tuned on"}
COLOURS = {"Small input": "#e9b872", "Large input": "#3f6f9f"}

# In pixels.
WIDTH, LEFT, RIGHT, BAR, LINE = 720, 170, 50, 9, 26


@dataclass(frozen=True)
class Model:
    name: str
    # At its least shape, and at its greatest.
    rows: tuple[Row, Row]

    @property
    def speedups(self) -> list[float]:
        return [row.speedup("repeated") or math.nan for row in self.rows]


def shape_of(row: Row) -> str:
    return row.case.rpartition(" ")[2]


def models_in(rows: list[Row], group: str) -> list[Model]:
    """Those that are right, and have a peer, at two shapes or more."""
    found: dict[str, list[Row]] = {}
    for row in rows:
        if row.group == f"{group} onnx" and row.speedup("repeated"):
            found.setdefault(row.case.partition("/")[2].rpartition(" ")[0], []).append(row)
    for each in found.values():
        each.sort(key=lambda row: math.prod(map(int, shape_of(row).split("x"))))
    return [Model(name, (x[0], x[-1])) for name, x in sorted(found.items()) if len(x) > 1]


def means(models: list[Model]) -> list[float]:
    return [statistics.geometric_mean(model.speedups[size] for model in models) for size in (0, 1)]


def table(groups: dict[str, list[Model]]) -> str:
    def cells(row: Row) -> str:
        ours, (theirs, _) = row.outcome.times["repeated"], row.best_peer("repeated")
        return f"{1e3 * ours:#.3g}, {1e3 * theirs:#.3g} | {theirs / ours:.2f}"

    lines = [
        "| Model | Small, large input | Small: Braze, peer | Speed-up "
        "| Large: Braze, peer | Speed-up |",
        "|---|---|--:|--:|--:|--:|",
    ]
    for title, models in groups.items():
        for model in models:
            shapes = ", ".join(map(shape_of, model.rows))
            lines.append(f"| {model.name} | {shapes} | {' | '.join(map(cells, model.rows))} |")
        small, large = means(models)
        lines.append(f"| **{title}**, geometric mean | | | **{small:.2f}** | | **{large:.2f}** |")
    return "\n".join(lines)


def chart(groups: dict[str, list[Model]], caption: str) -> str:
    most = math.ceil(max(max(model.speedups) for each in groups.values() for model in each))
    unit = (WIDTH - LEFT - RIGHT) / most

    def text(x: float, y: float, words: str, attributes: str = "") -> str:
        return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{escape(words)}</text>'

    def bar(x: float, y: float, length: float, colour: str) -> str:
        return f'<rect x="{x}" y="{y}" width="{length:.0f}" height="{BAR}" fill="{colour}"/>'

    parts, y = [text(10, 20, caption)], 32
    for place, (name, colour) in enumerate(COLOURS.items()):
        x = LEFT + 120 * place
        parts += bar(x, y, 20, colour), text(x + 25, y + BAR, name)

    for title, models in groups.items():
        y += LINE
        parts.append(text(10, y + BAR, title, 'font-weight="bold"'))
        for model in models:
            y += LINE
            parts.append(text(LEFT - 8, y + 4, model.name, 'text-anchor="end"'))
            for top, colour, speedup in zip(
                (y - BAR - 1, y + 1), COLOURS.values(), model.speedups, strict=True
            ):
                parts.append(bar(LEFT, top, unit * speedup, colour))
                end = LEFT + unit * speedup + 4
                parts.append(text(end, top + BAR - 1, f"{speedup:.2f}", 'font-size="10"'))

    y += LINE
    parts.append(f'<path d="M{LEFT + unit:.0f} 60V{y - 10}" stroke="#222" stroke-dasharray="3"/>')
    parts.append(text(LEFT + unit, y + 4, "The peer", 'text-anchor="middle"'))
    frame = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y + 14}" '
        'font-family="sans-serif" font-size="13"><rect width="100%" height="100%" fill="white"/>'
    )
    return "\n".join([frame, *parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=Path, nargs="+", help="each a rows.json of one machine")
    parser.add_argument("--chart", type=Path, help="a picture, such as a.svg")
    arguments = parser.parse_args()

    runs = [json.loads(path.read_text()) for path in arguments.rows]
    rows = list({x.label: x for run in runs for x in map(Row.from_json, run["rows"])}.values())
    groups = {title: found for name, title in GROUPS.items() if (found := models_in(rows, name))}
    if not groups:
        parser.error("no model is right, and has a peer, at two shapes")

    print(table(groups))
    for row in rows:
        if row.group in (f"{name} onnx" for name in GROUPS) and row.outcome.status != "ok":
            print(f"Left out: {row.case}, which is {row.outcome.status}")
    if arguments.chart:
        machine = runs[0]["machine"].partition(";")[0]
        arguments.chart.write_text(chart(groups, f"Speed over the best peer's, on {machine}"))


if __name__ == "__main__":
    main()
