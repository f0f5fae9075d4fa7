"""Trains a sharded network beside its whole, eager twin, on each rank of a process group."""

import copy

import torch
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import braze

WIDTH = 16


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x):
        return x + self.down(nn.functional.gelu(self.up(self.norm(x))))


def with_fsdp(model, mesh):
    for block in model:
        block.compile(backend="braze", fullgraph=True, options={"fallback": False})
        fully_shard(block, mesh=mesh)
    return fully_shard(model, mesh=mesh)


def with_tensor_parallelism(model, mesh):
    """The collectives are inside the graphs."""
    for block in model:
        parallelize_module(block, mesh, {"up": ColwiseParallel(), "down": RowwiseParallel()})
    return torch.compile(model, backend="braze", fullgraph=True, options={"fallback": False})


def assert_sharded_training_follows_eager(shard, mesh):
    """With FSDP each rank has a part of the batch, and otherwise all of it."""
    torch.manual_seed(0)
    whole = nn.Sequential(Block(), Block())
    ours, launches = shard(copy.deepcopy(whole), mesh), braze.stats().launches
    optimizers = [torch.optim.SGD(each.parameters(), lr=0.1) for each in (ours, whole)]

    for batch in torch.randn(3, 8, WIDTH):
        own = batch.chunk(mesh.size())[mesh.get_rank()] if shard is with_fsdp else batch
        for model, x, optimizer in zip((ours, whole), (own, batch), optimizers, strict=True):
            optimizer.zero_grad()
            model(x).square().mean().backward()
            optimizer.step()

    weights = [x.full_tensor() if isinstance(x, DTensor) else x for x in ours.parameters()]
    torch.testing.assert_close(weights, list(whole.parameters()))
    assert braze.stats().launches > launches
