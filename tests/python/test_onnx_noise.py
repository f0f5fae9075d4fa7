"""The random operators, and their seeds."""

import json
import subprocess
import sys
import wave
from math import erf
from pathlib import Path

import numpy as np
import pytest

import braze
from onnx_support import on_every_device, run, run_node, save_node, save_text

COUNT = 100_000
ZEROS = np.zeros(COUNT, np.float32)


@pytest.fixture(autouse=True)
def seeded(options):
    options(seed=1, variants=braze.Variants.wait)


def distance(samples, distribution):
    """Kolmogorov's, which exceeds 2 for one sample in 1,500."""
    expected = distribution(np.sort(samples.ravel().astype(float)))
    return abs(expected - (np.arange(COUNT) + 0.5) / COUNT).max() * COUNT**0.5


@on_every_device
def test_numbers_follow_their_distributions(tmp_path, device):
    normal = run_node(tmp_path, device, "RandomNormalLike", ZEROS, mean=3.0, scale=0.5)
    assert distance(normal, np.vectorize(lambda x: (1 + erf((x - 3) * 2**0.5)) / 2)) < 2
    assert abs(np.corrcoef(normal[1:], normal[:-1])[0, 1]) < 0.015

    shape = [4, COUNT // 4]
    uniform = run_node(tmp_path, device, "RandomUniform", shape=shape, low=-1.0, high=3.0)
    assert uniform.shape == tuple(shape)
    assert distance(uniform, lambda x: (x + 1) / 4) < 2


def test_choices_follow_their_weights(tmp_path, device):
    chances = np.float32([[0], [0.3], [1]]) + ZEROS
    heads = run_node(tmp_path, device, "Bernoulli", chances, dtype=9)
    np.testing.assert_allclose(heads.mean(1), [0, 0.3, 1], 0.02)

    logits = np.float32([[-np.inf, 100, 100 + np.log(3), -np.inf]])
    draws = run_node(tmp_path, device, "Multinomial", logits, sample_size=COUNT)
    assert draws.dtype == np.int32
    np.testing.assert_allclose(np.bincount(draws[0], minlength=4) / COUNT, [0, 0.25, 0.75, 0], 0.03)


def two_calls(path, device):
    program = braze.load(path, device)
    return [run(program)[0].tolist() for _ in range(2)]


@on_every_device
def test_a_seed_fixes_the_series_of_calls_on_every_device(tmp_path, device, options):
    path = save_node(tmp_path, "RandomUniform", [], shape=[5])
    first, second = two_calls(path, device)
    assert first != second
    assert two_calls(path, "cpu") == [first, second]

    warmed = braze.load(path, device)
    warmed.warm_up()
    warmed.save(tmp_path / "model.brz")
    assert run(warmed)[0].tolist() == first
    assert two_calls(tmp_path / "model.brz", device) == [first, second]

    options(seed=2)
    assert not {*map(tuple, two_calls(path, device))} & {tuple(first), tuple(second)}
    options(seed=None)
    assert two_calls(path, device) != two_calls(path, device)
    path = save_node(tmp_path, "RandomUniform", [], shape=[5], seed=4.5)
    assert two_calls(path, device) == two_calls(path, device)


def test_each_node_and_each_step_has_its_own_numbers(tmp_path, device):
    text = """g (int64 n) => (float[] y) {
        y = Loop(n, "") <body = step (int64 i, bool go) => (bool on, float[8] z) {
            on = Identity(go)  a = RandomUniform<shape = [4]>()  b = RandomUniform<shape = [4]>()
            z = Concat<axis = 0>(a, b) }> }"""
    (y,) = run(braze.load(save_text(tmp_path, text), device), n=6)
    assert len(np.unique(y)) == 6 * 8


def test_graph_text_has_seeds():
    text = b"braze graph 1 new_seed(7) -> s: u64[] output y = random_uniform(s, [5])"
    first, second = two_calls(text, "cpu")
    assert first != second
    assert two_calls(text, "cpu") == [first, second]


def test_the_example_writes_what_a_voice_gives(tmp_path):
    text = """g (int64[1, n] input, int64[1] input_lengths, float[3] scales) => (float[] output) {
        f = Cast<to = 1>(input)  output = Div(f, eight) }"""
    voice = save_text(tmp_path, text, eight=np.float32(8))
    config = {
        "audio": {"sample_rate": 16000},
        "inference": {"noise_scale": 0.6, "length_scale": 1, "noise_w": 0.8},
        "num_speakers": 1,
        "phoneme_id_map": {"_": [0], "^": [1], "$": [2], "a": [4]},
    }
    Path(f"{voice}.json").write_text(json.dumps(config))
    example = Path(__file__).parents[2] / "examples" / "speak.py"
    subprocess.run([sys.executable, example, "--ipa", voice, "a?", tmp_path / "a.wav"], check=True)

    with wave.open(str(tmp_path / "a.wav")) as file:
        assert file.getframerate() == 16000
        assert np.frombuffer(file.readframes(9), "<i2").tolist() == [4095, 0, 16383, 0, 8191]
