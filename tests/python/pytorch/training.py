"""Trains a small GPT-2 beside its eager twin. As a script, it runs on two ranks, and shards too."""

import copy
import json
import sys

import sharding
import torch
import transformers
from torch.distributed.device_mesh import init_device_mesh
from torch.nn.parallel import DistributedDataParallel

import braze

STEPS = 20
RANKS = 2


def small_gpt2():
    torch.manual_seed(0)
    sizes = {"n_layer": 2, "n_embd": 160, "n_head": 5, "vocab_size": 101, "n_positions": 64}
    dropout = {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}
    tokens = {"bos_token_id": 0, "eos_token_id": 0}
    config = transformers.GPT2Config(use_cache=False, **sizes, **dropout, **tokens)
    return transformers.GPT2LMHeadModel(config).train()


def assert_training_follows_eager(ours, theirs, seed):
    models = [torch.compile(ours, backend="braze", dynamic=True), theirs]
    optimizers = [torch.optim.SGD(each.parameters(), lr=0.02, momentum=0.5) for each in models]
    generator = torch.Generator().manual_seed(seed)
    device, launches, history = next(ours.parameters()).device, braze.stats().launches, []

    for _ in range(STEPS):
        length = torch.randint(8, 40, (), generator=generator).item()
        tokens = torch.randint(10, (4, length), generator=generator).to(device)
        losses = [model(input_ids=tokens, labels=tokens).loss for model in models]
        torch.testing.assert_close(*losses, rtol=1e-4, atol=0)
        history.append(losses[0].item())

        for loss in losses:
            loss.backward()
        gradients = [{name: x.grad for name, x in m.named_parameters()} for m in (ours, theirs)]
        torch.testing.assert_close(*gradients, rtol=1e-3, atol=2e-5)
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()

    assert history[-1] < 0.7 * history[0]
    assert braze.stats().launches > launches


def train_on_rank(rank, folder):
    torch.set_num_threads(1)
    store = torch.distributed.FileStore(f"{folder}/store", RANKS)
    torch.distributed.init_process_group("gloo", store=store, rank=rank, world_size=RANKS)

    # Small buckets make PyTorch split the graph, as it does for a real model.
    model = small_gpt2()
    twins = [DistributedDataParallel(copy.deepcopy(model), bucket_cap_mb=1) for _ in range(2)]
    assert_training_follows_eager(*twins, seed=rank)

    mesh = init_device_mesh("cpu", (RANKS,))
    for shard in sharding.with_fsdp, sharding.with_tensor_parallelism:
        sharding.assert_sharded_training_follows_eager(shard, mesh)

    stats = braze.stats()
    weights = sum(x.double().sum().item() for x in twins[0].parameters())
    figures = {"weights": weights, "compiles": stats.compiles, "cache_hits": stats.cache_hits}
    # In one write, since both ranks have the same output.
    print(json.dumps(figures) + "\n", end="", flush=True)
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    torch.multiprocessing.spawn(train_on_rank, (sys.argv[1],), RANKS)
