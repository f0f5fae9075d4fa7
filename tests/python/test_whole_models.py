"""benchmarks/whole_models.py, which makes the README's figures."""

import json
from xml.etree import ElementTree

from support import ROOT, run_python
from wide.rows import Outcome, Row


def row(case, ours, theirs, status="ok"):
    peers = {"slow": Outcome(times={"repeated": 99}), "best": Outcome(times={"repeated": theirs})}
    return Row(case, "onnx", [Outcome(status, times={"repeated": ours})], [], peers).to_json()


def test_tuned_and_untuned_models_have_their_own_means_and_a_wrong_one_counts_in_neither(tmp_path):
    rows = [
        *(row("models/a f16 16x8", 1, 2), row("models/a f16 2x8", 1, 4)),
        *(row("models/b f16 1", 1, 1), row("models/b f16 128", 1, 8)),
        *(row("models/c f16 1", 1, 9), row("models/c f16 128", 1, 9, "wrong")),
        *(row("untuned/d f16 1", 2, 3), row("untuned/d f16 128", 2, 1)),
    ]
    (tmp_path / "rows.json").write_text(json.dumps({"machine": "<GPU>; more", "rows": rows}))
    script = ROOT / "benchmarks/whole_models.py"
    text = run_python(script, tmp_path / "rows.json", f"--chart={tmp_path}/chart.svg")
    assert "**Tuned on**, geometric mean | | | **2.00** | | **4.00**" in text
    assert "**Not tuned on**, geometric mean | | | **1.50** | | **0.50**" in text
    assert "Left out: models/c f16 128, which is wrong" in text

    words = list(ElementTree.parse(tmp_path / "chart.svg").getroot().itertext())
    assert {"a f16", "d f16", "8.00", "0.50"} <= set(words) and "c f16" not in words
    assert any("<GPU>" in each for each in words)
