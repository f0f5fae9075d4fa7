"""Linear layers that read one tensor, and attention over the parts of one result."""

import pytest
import torch
import torch.nn.functional as F
from pytorch_support import assert_same_gradients, saved_by
from torch import nn

pytestmark = pytest.mark.short

WIDTH, HEADS = 32, 2
IN_BF16 = {"rtol": 0.05, "atol": 0.1}


def attend(q, k, v):
    heads = (x.view(*x.shape[:2], HEADS, -1).transpose(1, 2) for x in (q, k, v))
    return F.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)


class Projections(nn.Module):
    def __init__(self, between=lambda x, q: q):
        super().__init__()
        self.q, self.k, self.v = (nn.Linear(WIDTH, WIDTH) for _ in range(3))
        self.between = between

    def forward(self, x):
        with torch.autocast(x.device.type, torch.bfloat16):
            x = x * 2
            q = self.between(x, self.q(x))
            return attend(q, self.k(x), self.v(x))


def test_queries_keys_and_values_are_one_matmul_whose_result_is_saved_whole(on_device):
    model, x = Projections(), torch.randn(3, 10, WIDTH, requires_grad=True)
    shapes = [y.shape for y in saved_by(model, x)]
    assert (3 * WIDTH, WIDTH) in shapes and (30, 3 * WIDTH) in shapes
    assert_same_gradients(model, x, check_stride=True, **IN_BF16)


def test_a_layer_reads_its_operand_as_it_is_by_then(on_device):
    model = Projections(lambda x, q: q + x.neg_()[..., :1].to(q.dtype))
    model.requires_grad_(False)
    assert_same_gradients(model, torch.randn(3, 10, WIDTH, requires_grad=True), **IN_BF16)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "parts",
    [lambda x: x.split(WIDTH, -1), lambda x: x.view(*x.shape[:2], 3, -1).movedim(2, 0).unbind()],
    ids=["split", "unbound"],
)
def test_attention_writes_its_gradients_side_by_side(on_device, parts, dynamic):
    x = torch.randn(3, 10, 3 * WIDTH, requires_grad=True)
    assert_same_gradients(lambda x: attend(*parts(x)), x, dynamic=dynamic, rtol=1e-4, atol=1e-4)
