"""benchmarks/wide.py: its tiny tier, and the rules by which it judges."""

import json
import os
import re
import sys
from pathlib import Path

import pytest
import torch

from support import ROOT, run_python
from wide import catalog
from wide.cases.operator_table import NOT_TIMED
from wide.report import report
from wide.rows import Outcome, Row
from wide.sketch import Expected, Sketch, fault


def test_the_tiny_tier_is_right_and_outlives_a_baseline_that_crashes(tmp_path, monkeypatch, device):
    (tmp_path / "braze").mkdir()
    (tmp_path / "braze/__init__.py").write_text("import os\nos.abort()\n")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    text = run_python(
        *(ROOT / "benchmarks/wide.py", device.name.partition(":")[0], "--tiny", "--threads=1"),
        *(f"--baseline={tmp_path}", f"--models={tmp_path}/models", f"--output={tmp_path}"),
        *("--jobs=2", "--peers", "eager", "onnxruntime"),
    )

    rows = list(map(Row.from_json, json.loads((tmp_path / "rows.json").read_text())["rows"]))
    assert {row.route for row in rows} == {"onnx", "c++", "decoding", "torch", "jit"}
    for row in rows:
        assert row.label in text
        assert row.baseline[0].status == "crashed", row
        assert [name for name, peer in row.peers.items() if peer.status != "ok"] == [], row
        if (row.route, row.outcome.status) != ("decoding", "refused"):
            assert row.outcome.time("first") and row.outcome.time("repeated"), row
    assert all(row.outcome.peak_bytes["tensors"] for row in rows if row.route == "onnx")
    assert "tensors MB" in text
    assert any(row.speedup("fresh") for row in rows)
    assert "Aborted" in next((tmp_path / "logs").glob("*baseline.txt")).read_text()


@pytest.mark.parametrize("kind", ["cpu", "cuda"])
def test_labels_differ_and_each_pattern_of_a_tier_finds_a_row(kind):
    labels = [f"{case.label} {route}" for case in catalog.cases(kind) for route in case.routes]
    assert len(set(labels)) == len(labels)
    for pattern in catalog.TINY + catalog.QUICK:
        assert any(re.search(pattern, label) for label in labels), pattern


def test_each_operator_of_the_manual_has_a_case_or_a_reason():
    table = (ROOT / "docs/onnx.md").read_text().partition("## Operators")[2].partition("###")[0]
    listed = {name for row in re.findall(r"` \| (.*) \|", table) for name in row.split(", ")}
    timed = {case.name.partition("-")[0] for case in catalog.cases("cpu")}
    assert listed - timed == set(" ".join(NOT_TIMED.values()).split())


def test_sketches_are_about_as_far_apart_as_their_tensors():
    x, noise = torch.randn(2, 700, 1001)
    assert Sketch.of(x + 0.01 * noise).distance(Sketch.of(x)) == pytest.approx(0.01, rel=0.05)


@pytest.mark.parametrize("value", [5.0, torch.nan, torch.inf])
@pytest.mark.parametrize("index", [0, 54321, -1])
def test_one_wrong_element_is_a_fault(index, value):
    x = torch.rand(100_003)
    expected = [Expected(Sketch.of(x), x.dtype, 1e-5)]
    assert fault([Sketch.of(x)], expected) is None
    assert "float64" in fault([Sketch.of(x.double())], expected)
    x[index] = value
    assert "off by" in fault([Sketch.of(x)], expected)


def timed(repeated, first=1.0, status="ok"):
    return Outcome(status, times={"repeated": repeated, "first": first})


def test_the_worst_gap_comes_first_and_a_wrong_peer_does_not_count():
    peers = {"slow": timed(4), "best": timed(2), "wrong": timed(1, status="wrong")}
    outcomes = {"ahead": timed(1), "behind": timed(8), "refused": Outcome("refused")}
    rows = [Row(f"g/{name} 1", "onnx", [ours], [], peers) for name, ours in outcomes.items()]
    lines = report(rows).splitlines()
    assert [line.split()[0] for line in lines[1:4]] == ["g/refused", "g/behind", "g/ahead"]
    assert next(x for x in lines if x.startswith("all")).split() == ["all", "2/3", "0.71", "0.25"]


def test_a_row_is_slower_than_the_baseline_only_if_its_best_try_is():
    row = Row("g/case 1", "onnx", [timed(1.2, first=1.5)], [timed(1.0)], {})
    assert row.regressions() == {"repeated": 1.2, "first": 1.5}
    row.braze.append(timed(1.04, first=1.3))
    assert row.regressions() == {"first": 1.3}
    assert "1 of 1 rows are more than 5% slower" in report([row])
