import os

import pytest
import torch

# Otherwise JAX takes most of a GPU for itself, in every process that runs these tests.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


@pytest.fixture(autouse=True)
def fresh_traces():
    torch.compiler.reset()
    torch.manual_seed(0)


@pytest.fixture
def on_device(device):
    """Makes it PyTorch's default."""
    with torch.device(device.name) as chosen:
        yield chosen
