import json
import subprocess

import pytest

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

    def run(line):
        words = ["braze", "bench", "model.braze", "--seconds", "0.05", *line.split()]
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


@pytest.mark.parametrize(
    ("line", "phrase"),
    [
        ("", "input 'x' has open sizes"),
        ("--shape 4by4", "is not like 4x64"),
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
