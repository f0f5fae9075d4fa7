import json
import subprocess

import numpy as np
import pytest

from onnx_support import save_text

TEXT = """braze graph 1
dim m, n, k
input x: f32[m, n]
input rows: i64[k]
input scale: f32[1]
output y = take(x, rows, 0) * scale
"""


@pytest.fixture
def bench(tmp_path):
    (tmp_path / "model.braze").write_text(TEXT)

    def run(line, model="model.braze"):
        words = ["braze", "bench", model, "--seconds", "0.05", *line.split()]
        return subprocess.run(words, capture_output=True, text=True, timeout=120, cwd=tmp_path)

    return run


def test_percentiles_and_throughput_come_from_every_thread(bench, device):
    result = bench(f"--shape 4x64 --shape rows=3 --threads 3 --json --device {device.name}")
    report = json.loads(result.stdout)
    times = list(report["milliseconds"].values())
    assert (report["threads"], report["kernels"]) == (3, 1)
    assert report["runs"] >= 3
    assert times == sorted(times)
    assert 0 < report["runs_per_second"] <= report["runs"] / 0.05


def test_a_file_gives_one_input_and_a_shape_the_others(bench, tmp_path):
    np.save(tmp_path / "rows.npy", np.int64([0, 6]))
    assert bench("--input rows=rows.npy --shape 7x4").returncode == 0
    assert "index 6 is out of range" in bench("--input rows=rows.npy --shape 6x4").stderr
    assert "both by" in bench("--input rows=rows.npy --shape 7x4 --shape rows=2").stderr
    assert "'x'" in bench("--input rows=rows.npy").stderr


def test_ranges_reach_both_ends_and_the_report_counts_compiles_and_memory(bench, monkeypatch):
    assert "index 1 is out of range" in bench("--shape 1..9x4 --shape rows=3").stderr

    monkeypatch.setenv("BRAZE_CACHE_SIZE", "0")
    report = json.loads(bench("--shape 2..1000x1..1000 --shape rows=1..9 --json -d cpu").stdout)
    assert report["runs"] >= report["shapes"] > 1
    assert report["compiles"] > report["later_compiles"] and report["cache_hits"] == 0
    assert report["resident_bytes"] > report["tensor_bytes"] >= 1000 * 1000 * 4


@pytest.mark.parametrize("line", ["--shape a=3x2..90 --shape b=2..90", "--dim m=3 --dim n=2..90"])
def test_sizes_with_one_name_are_drawn_once(bench, tmp_path, line):
    save_text(tmp_path, "g (float[m, n] a, float[n] b) => (float[m, n] y) { y = Add(a, b) }")
    assert json.loads(bench(f"{line} --json", "model.onnx").stdout)["shapes"] > 1


@pytest.mark.parametrize(
    ("line", "phrase"),
    [
        ("", "input 'x' has open sizes"),
        ("--shape 4by4", "is not like 4x64"),
        ("--shape 9..4x4", "is not like 4x64"),
        ("--shape 4..x4", "is not like 4x64"),
        ("--dim m=4", "[m, n]"),
        ("--dim z=4", "no input has the size 'z'"),
        ("--dim m=4..", "needs both ends"),
        ("--shape y=4", "no input 'y'"),
        ("--shape 4x4 --shape 2x2", "the second"),
        ("--shape 4x4", "'rows'"),
        ("--shape 1x4 --shape rows=1", "index 1 is out of range"),
        ("--shape 4x4 --threads 0", "--threads is from 1"),
    ],
)
def test_a_fault_is_named(bench, line, phrase):
    result = bench(line)
    assert result.returncode == 1
    assert phrase in result.stderr
