"""A convolutional network with its real weights, from generated kernels alone."""

import numpy as np
import onnxruntime
import pytest
import torch
import torchvision
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

import braze


@pytest.mark.usefixtures("no_spare_variants")
@pytest.mark.filterwarnings("ignore")
def test_resnet18_agrees_with_onnxruntime(opencl, tmp_path):
    model = torchvision.models.resnet18().eval()
    model.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    x, path = torch.randn(1, 3, 64, 64), str(tmp_path / "resnet18.onnx")
    torch.onnx.export(model, (x,), path, input_names=["x"], output_names=["y"], dynamo=False)

    (expected,) = onnxruntime.InferenceSession(path).run(None, {"x": x.numpy()})
    actual = braze.load(path, opencl).run({"x": x})["y"].numpy()
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4, strict=True)
