"""External data, and functions that a model defines."""

import numpy as np
import onnx
import pytest

import braze
from onnx_support import assert_agrees, run, save_text
from support import assert_same, fails, sample

WEIGHTS = sample(64)


def save_external(folder, location="weights.bin"):
    """Writes folder/weights.bin, and a model that looks for it at `location`."""
    folder.mkdir()
    path = save_text(folder, "g (float[64] x) => (float[64] y) { y = Add(x, w) }", w=WEIGHTS)
    model = onnx.load(path)
    (folder / "weights.bin").write_bytes(WEIGHTS.tobytes())
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "weights.bin")
    model.graph.initializer[0].external_data[0].value = location
    model.graph.initializer[0].ClearField("raw_data")
    path.write_bytes(model.SerializeToString())
    return path


def assert_adds_the_weights(path):
    assert_same(run(braze.load(path, "cpu"), x=WEIGHTS)[0], 2 * WEIGHTS)


def test_external_data_is_found_from_another_folder(tmp_path, monkeypatch):
    path = save_external(tmp_path / "model")
    monkeypatch.chdir(tmp_path)
    assert_adds_the_weights(path)
    assert_adds_the_weights("model/model.onnx")


def test_a_model_and_its_data_may_be_links_into_one_download_cache(tmp_path):
    save_external(tmp_path / "blobs")
    (tmp_path / "snapshot").mkdir()
    for name in "model.onnx", "weights.bin":
        (tmp_path / "snapshot" / name).symlink_to(f"../blobs/{name}")
    assert_adds_the_weights(tmp_path / "snapshot" / "model.onnx")


@pytest.mark.parametrize("location", ["../other.bin", "{}/other.bin", "link.bin"])
def test_external_data_must_not_leave_the_folder(tmp_path, location):
    (tmp_path / "other.bin").write_bytes(WEIGHTS.tobytes())
    path = save_external(tmp_path / "model", location.format(tmp_path))
    (tmp_path / "model" / "link.bin").symlink_to("../other.bin")
    with fails("outside the model's folder"):
        braze.load(path, "cpu")


def test_external_data_that_is_short_or_missing_is_named(tmp_path):
    path = save_external(tmp_path / "model")
    (path.parent / "weights.bin").write_bytes(bytes(100))
    with fails("'weights.bin' is cut short"):
        braze.load(path, "cpu")
    (path.parent / "weights.bin").unlink()
    with fails("weights.bin", kind=braze.ErrorKind.not_found):
        braze.load(path, "cpu")


def test_functions_are_inlined_with_their_attributes(tmp_path):
    text = """
    g (float[n] x) => (float[n] y) {
      once = local.Leak<slope = 0.5>(x)
      y = local.Leak<slope = 3.0>(once)
    }
    <domain: "local", opset_import: ["": 21]>
    Leak <slope> (x) => (y) {
      once = LeakyRelu<alpha: float = @slope>(x)
      y = Neg(once)
    }"""
    assert_agrees(save_text(tmp_path, text), "cpu", {"x": np.float32([-2, 0, 3])})


def test_a_function_that_calls_itself_is_an_error(tmp_path):
    text = """
    g (float[n] x) => (float[n] y) { y = local.Again(x) }
    <domain: "local", opset_import: ["": 21, "local": 1]>
    Again (x) => (y) { y = local.Again(x) }"""
    with pytest.raises(braze.Error, match="32"):
        braze.load(save_text(tmp_path, text), "cpu")
