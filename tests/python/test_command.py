import io
import itertools
import json
import resource
import signal
import subprocess

import ml_dtypes
import numpy as np
import pytest
from onnx import helper

import braze
from support import (
    LFS_POINTER,
    NUMPY_TYPES,
    add_model,
    assert_same,
    copy_model,
    port,
    sample,
    save_model,
)

X, Y = sample(2, 4), sample(2, 4, seed=1)


@pytest.fixture(autouse=True)
def _work_in_a_folder_with_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BRAZE_DEVICE", "cpu")
    add_model(tmp_path)
    np.save("x.npy", X)
    np.save("y.npy", Y)


def command(line, **options):
    words = ["braze", *line.split()]
    return subprocess.run(words, capture_output=True, text=True, timeout=120, **options)


def succeed(line):
    result = command(line)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def assert_fails(line, *phrases, status=1, **options):
    result = command(line, **options)
    assert (result.returncode, result.stdout) == (status, "")
    assert result.stderr.startswith("braze: ") and result.stderr.count("\n") == 1, result.stderr
    assert [phrase for phrase in phrases if phrase not in result.stderr] == [], result.stderr


def npy(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


def npz(save=np.savez, **arrays):
    file = io.BytesIO()
    save(file, **arrays)
    return file.getvalue()


def test_help_and_version():
    assert "run" in succeed("--help")
    assert "--input" in succeed("run --help")
    assert succeed("--version") == f"braze {braze.__version__}\n"


@pytest.mark.parametrize(
    ("line", "phrase"),
    [("", "subcommand"), ("rnu", "'rnu'"), ("run", "model"), ("run add.onnx --fast", "'--fast'")],
)
def test_wrong_usage_is_named(line, phrase):
    assert_fails(line, phrase, "--help", status=2)


def test_runs_into_a_folder(device):
    text = succeed(f"run add.onnx --input x=x.npy --input y=y.npy --output a/b/ --device {device}")
    assert "z: f32[2, 4] -> a/b/z.npy" in text
    assert_same(np.load("a/b/z.npy"), X + Y)


def test_paths_may_have_spaces_and_accents(tmp_path, monkeypatch, device):
    folder = tmp_path / "mes modèles"
    folder.mkdir()
    np.savez(folder / "entrée 1.npz", x=X, y=Y)
    monkeypatch.setenv("BRAZE_CACHE_DIR", str(folder / "cache privé"))
    words = [add_model(folder), "-i", folder / "entrée 1.npz", "-o", folder / "déjà vu.npz"]
    subprocess.run(["braze", "run", *words, "--device", str(device)], check=True)
    assert_same(np.load(folder / "déjà vu.npz")["z"], X + Y)
    assert any((folder / "cache privé").iterdir())


def test_runs_into_an_archive_and_reports_json():
    np.savez("rest.npz", y=Y)
    report = json.loads(succeed("run add.onnx -i x=x.npy -i rest.npz -o out.npz --json"))
    assert (report["device"], report["kernels"]) == ("cpu", 1)
    assert report["outputs"] == [
        {"name": "z", "dtype": "f32", "shape": [2, 4], "file": "out.npz", "key": "z"}
    ]
    assert_same(np.load("out.npz")["z"], X + Y)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_every_type_order_and_shape_comes_back_unchanged(tmp_path, save):
    arrays = {name: sample(3, 5, dtype=name) for name in NUMPY_TYPES}
    arrays |= {
        "bf16": sample(7, dtype=ml_dtypes.bfloat16),
        "scalar": sample(),
        "empty": sample(3, 0),
        "fortran": np.asfortranarray(sample(2, 3, 4)),
        "big_endian": sample(3, 5, dtype=">f8"),
        "both": np.asfortranarray(sample(3, 5, dtype=">i2")),
        "large": sample(700, 1000),
    }
    copy_model(tmp_path, arrays)
    save("all.npz", **arrays)
    succeed("run copy.onnx -i all.npz -o out.npz")

    results = np.load("out.npz")
    for name, array in arrays.items():
        assert_same(results[f"{name}_out"].view(array.dtype.type), array.astype(array.dtype.type))


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_reads_each_version(tmp_path, version):
    (tmp_path / "x.npy").write_bytes(npy(X, version))
    succeed("run add.onnx -i x=x.npy -i y=y.npy -o .")
    assert_same(np.load("z.npy"), X + Y)


def test_an_archive_past_the_limit_is_refused():
    with open("all.npz", "wb") as sparse:
        sparse.truncate(2**31)
    assert_fails("run add.onnx -i all.npz -o .", "all.npz", "2 GiB", ".npy")


def test_the_only_input_needs_no_name_and_names_may_hold_an_equals_sign(tmp_path):
    copy_model(tmp_path, {"a=b": X})
    np.save("seed=1.npy", X)
    for argument in ("seed=1.npy", "a=b=seed=1.npy"):
        assert "a=b_out: f32[2, 4]" in succeed(f"run copy.onnx -i {argument}")


BAD_FILES = {
    "empty": ("bad.npy", b"", "empty"),
    "text": ("bad.npy", b"1,2,3\n", "not a .npy file"),
    "pointer": ("bad.npy", LFS_POINTER, "Git LFS pointer"),
    "cut header": ("bad.npy", npy(X)[:40], "cut off"),
    "cut data": ("bad.npy", npy(X)[:-1], "cut off"),
    "two arrays": ("bad.npy", npy(X) * 2, "more follows"),
    "archive": ("bad.npy", npz(x=X), "zip archive"),
    "version": ("bad.npy", npy(X).replace(b"Y\x01", b"Y\x04", 1), "version 4"),
    "negative": ("bad.npy", npy(X).replace(b"(2, 4)", b"(2,-4)"), "header is damaged"),
    "huge": ("bad.npy", npy(X).replace(b"4), }" + b" " * 18, b"9" + b"0" * 18 + b"), }"), "large"),
    "objects": ("bad.npy", npy(np.array([{}, 1])), "Python objects"),
    "records": ("bad.npy", npy(np.zeros(2, "f4,i4")), "records"),
    "complex": ("bad.npy", npy(X * 1j), "'<c8'"),
    "strings": ("bad.npy", npy(np.array(["a"])), "'<U1'"),
    "cut archive": ("bad.npz", npz(x=X)[:-30], "cut off"),
    "foreign archive": ("bad.npz", b"1,2,3\n", "not a .npz file"),
    "checksum": ("bad.npz", npz(x=X).replace(X.tobytes(), Y.tobytes()), "checksum"),
    "objects in archive": ("bad.npz", npz(x=np.array([{}])), "Python objects"),
}


@pytest.mark.parametrize(("name", "content", "phrase"), BAD_FILES.values(), ids=BAD_FILES)
def test_a_bad_array_file_is_named(tmp_path, name, content, phrase):
    (tmp_path / name).write_bytes(content)
    argument = name if name.endswith("z") else f"x={name}"
    assert_fails(f"run add.onnx -i {argument} -i y=y.npy", name, phrase)


@pytest.mark.parametrize(
    ("arguments", "phrases"),
    [
        ("none.onnx", ["none.onnx", "No such file"]),
        ("x.npy", ["x.npy", "ONNX"]),
        ("add.onnx -i x=none.npy", ["none.npy", "No such file"]),
        ("add.onnx -i none.npz", ["none.npz", "No such file"]),
        ("add.onnx -i x=x.npy", ["'y'"]),
        ("add.onnx -i x.npy", ["NAME=x.npy"]),
        ("add.onnx -i x=x.npy -i x=y.npy", ["'x'", "twice"]),
        ("add.onnx -i x=x.npy -i y=y.npy -i w=y.npy", ["'w'"]),
        ("add.onnx -d abacus", ["abacus", "cpu"]),
        ("add.onnx -o z.npy", ["folder or a .npz"]),
        ("add.onnx -i x=x.npy -i y=y.npy -o add.onnx", ["folder 'add.onnx'"]),
    ],
)
def test_a_wrong_call_is_named(arguments, phrases):
    assert_fails(f"run {arguments}", *phrases)


def test_output_names_neither_escape_nor_collide(tmp_path):
    names = ["../up", str(tmp_path / "root"), "a/b", "a_b", "A_B", "a:b", "..", "n" * 300, "é"]
    nodes = [helper.make_node("Neg", ["x"], [names[0]])]
    nodes += [helper.make_node("Add", [a, a], [b]) for a, b in itertools.pairwise(names)]
    save_model("names.onnx", nodes, [port("x", [2, 4])], [port(name, None) for name in names])
    before = set(tmp_path.iterdir())

    outputs = json.loads(succeed("run names.onnx -i x.npy -o out --json"))["outputs"]
    assert set(tmp_path.iterdir()) == before | {tmp_path / "out"}
    assert len({file.name.lower() for file in (tmp_path / "out").iterdir()}) == len(names)
    assert outputs[3]["file"] == "out/a_b.npy"
    for power, (name, output) in enumerate(zip(names, outputs, strict=True)):
        assert output["name"] == name
        assert_same(np.load(output["file"]), -X * 2**power)


@pytest.mark.parametrize("output", ["out", "out/all.npz"])
def test_a_failed_write_leaves_earlier_results_alone(tmp_path, output):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    def contents():
        return {file.name: file.read_bytes() for file in (tmp_path / "out").iterdir()}

    copy_model(tmp_path, {"a": X, "b": X})
    succeed(f"run copy.onnx -i a=x.npy -i b=x.npy -o {output}")
    before = contents()

    np.save("large.npy", sample(100, 1000))
    line = f"run copy.onnx -i a=y.npy -i b=large.npy -o {output}"
    assert_fails(line, "cannot write", "too large", preexec_fn=limit_file_size)
    assert contents() == before
