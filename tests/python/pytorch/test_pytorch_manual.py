"""The manual's examples in PyTorch."""

import pytest
import torch

from manual import examples, run_python_example

EXAMPLES = [each for each in examples("python", "pycon") if each.needs_pytorch]


@pytest.mark.parametrize("example", EXAMPLES, ids=str)
def test_python(example):
    run_python_example(example, torch=torch, model=torch.nn.GELU())
