"""Profiles and errors name the user's source lines."""

import inspect

import pytest
import torch

import braze


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.nn.Embedding(10, 64)
        self.linear = torch.nn.Linear(64, 64)

    def forward(self, ids):
        x = self.table(ids)
        x = self.linear(x).lgamma()
        return x.softmax(-1)


def place_of(code):
    lines, first = inspect.getsourcelines(Block.forward)
    return f"test_profile.py:{first + next(i for i, line in enumerate(lines) if code in line)} ("


def test_a_profile_has_the_steps_of_every_program():
    text = braze.profile(Block(), torch.arange(10))
    assert all(place_of(code) in text for code in ("self.table", "self.linear", "softmax"))
    assert "a matmul of f32" in text


def test_a_bad_index_names_its_line():
    with pytest.raises(braze.Error) as failure:
        torch.compile(Block(), backend="braze")(torch.arange(11))
    assert place_of("self.table") in str(failure.value)
