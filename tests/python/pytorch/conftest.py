import pytest
import torch


@pytest.fixture(autouse=True)
def fresh_traces():
    torch.compiler.reset()
    torch.manual_seed(0)


@pytest.fixture
def on_device(device):
    """Makes it PyTorch's default."""
    with torch.device(device.name) as chosen:
        yield chosen
