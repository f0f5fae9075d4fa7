"""A classifier's last layer and its loss."""

import pytest
import torch
import torch.nn.functional as F
from pytorch_support import assert_same_gradients, compiled, saved_by
from torch import nn

import braze
from braze._torch import losses

pytestmark = pytest.mark.short


@pytest.mark.parametrize("reduction", ["none", "mean"])
@pytest.mark.parametrize("shape", [(5,), (7, 5), (3, 5, 2, 4)], ids=str)
def test_classes_may_have_weights_or_be_ignored(on_device, shape, reduction):
    x, weights = torch.randn(shape, requires_grad=True), torch.rand(5)
    classes = torch.randint(5, shape[:1] + shape[2:]) if len(shape) > 1 else torch.tensor(1)

    def loss(x):
        return F.cross_entropy(x, classes, weights, ignore_index=2, reduction=reduction)

    assert_same_gradients(loss, x)


def test_the_log_probability_of_one_token(on_device):
    x, tokens = torch.randn(3, 4, 9, requires_grad=True), torch.randint(9, (3, 4, 1))
    assert_same_gradients(lambda x: x.log_softmax(-1).gather(-1, tokens), x)


class Head(nn.Linear):
    def forward(self, x, tokens):
        return F.nll_loss(super().forward(x).flatten(0, 1).log_softmax(-1).double(), tokens)


def test_the_logits_are_saved_once_and_in_aligned_rows(on_device, monkeypatch):
    monkeypatch.setattr(losses, "is_worth_padding", lambda *sizes: True)
    head, x, tokens = Head(6, 101), torch.randn(4, 10, 6), torch.randint(101, (40,))
    assert [y.shape for y in saved_by(head, x, tokens) if y.numel() > 4000] == [(40, 104)]
    assert_same_gradients(head, x.requires_grad_(), tokens, rtol=1e-4, atol=1e-6)
    assert_same_gradients(nn.Linear(6, 101), x, check_stride=True, rtol=1e-4, atol=1e-4)


class Predictor(nn.Linear):
    def forward(self, x, tokens, change=lambda logits: logits):
        logits = super().forward(x)
        change(logits)
        return F.cross_entropy(logits.float().view(-1, 101), tokens, ignore_index=7), logits


@pytest.mark.parametrize("has_bias", [False, True])
def test_a_cross_entropy_ignores_the_padding_of_its_logits(on_device, monkeypatch, has_bias):
    monkeypatch.setattr(losses, "is_worth_padding", lambda *sizes: True)
    head, x, tokens = Predictor(6, 101, has_bias), torch.randn(4, 10, 6), torch.arange(40)
    assert_same_gradients(head, x, tokens, rtol=1e-4, atol=1e-4)
    assert_same_gradients(head, x, tokens, lambda logits: logits.mul_(2), rtol=1e-4, atol=1e-4)


def test_a_class_in_the_padding_is_out_of_range(monkeypatch):
    monkeypatch.setattr(losses, "is_worth_padding", lambda *sizes: True)
    with pytest.raises(braze.Error, match="out of range"):
        compiled(Predictor(6, 101))(torch.randn(2, 6), torch.tensor([0, 102]))
