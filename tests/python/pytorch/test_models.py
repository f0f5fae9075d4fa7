"""Real architectures with random weights, and the benchmark's workloads."""

import copy
import json

import pytest
import timm
import torch
import transformers
from pytorch_support import compiled, count_traces
from training import assert_training_follows_eager, small_gpt2

import braze
from measure import as_list, check
from networks import hidden_states
from support import ROOT, run_python
from workloads import SWEPT, UNTUNED, WORKLOADS

# By the number of axes. Those of one workload share a trace.
SMALL_SHAPES = {
    1: [(1001,), (64,)],
    2: [(37, 130), (300, 8)],
    4: [(3, 64, 5, 6), (2, 96, 7, 10)],
}
TOLERANCES = {"rtol": 1e-4, "atol": 1e-4}


@pytest.mark.parametrize("workload", [*WORKLOADS, *UNTUNED, *SWEPT[1:]], ids=lambda each: each.name)
def test_a_workload_is_as_accurate_as_eager(device, workload):
    functions = [compiled(workload.pytorch), workload.jit()]
    for shape in SMALL_SHAPES[len(workload.shapes[0]) if workload.shapes else 2]:
        with torch.device(device.name):
            inputs = workload.inputs(*shape)
        for function in functions:
            check(workload, inputs, as_list(function(*inputs)))


@pytest.fixture
def full_precision():
    """cuDNN's convolutions would round a last bit's difference to TF32."""
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


def assert_follows_eager(model, device, batches):
    """Only the batch and the length are symbolic: tracing an image's sizes takes a minute."""
    model = model.to(device.name).eval()
    batches = [{name: x.to(device.name) for name, x in batch.items()} for batch in batches]
    for images in (batch["x"] for batch in batches if "x" in batch):
        torch._dynamo.mark_static(images, [1, 2, 3])
    ours = compiled(model, fallback=True)
    with torch.no_grad(), count_traces() as traces:
        for batch in batches:
            torch.testing.assert_close(ours(**batch), model(**batch), **TOLERANCES)
        assert traces() == 1
        fallbacks = braze.explain(model, **batch).fallbacks
    # Which GPUs get Braze's attention by default is a matter of speed.
    assert [name for name in fallbacks if device.name == "cpu" or "attention" not in name] == []


def padded_tokens(rows, length):
    mask = torch.arange(length) < torch.randint(2, length, (rows, 1))
    return {"input_ids": torch.randint(100, (rows, length)), "attention_mask": mask.long()}


def test_bert(device):
    model = transformers.BertModel(transformers.BertConfig(num_hidden_layers=2, vocab_size=100))
    assert_follows_eager(model, device, [padded_tokens(3, 17), padded_tokens(2, 40)])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_minilm_through_onnx_is_as_accurate_as_eager(tmp_path, cuda, dtype):
    model = hidden_states("minilm", "eager").to(cuda.name, dtype)
    exact = copy.deepcopy(model).double()
    batches = [padded_tokens(*shape) for shape in [(3, 17), (1, 256), (32, 8)]]
    batches = [{name: x.to(cuda.name) for name, x in batch.items()} for batch in batches]

    names, axes = list(batches[0]), {0: "batch", 1: "length"}
    settings = {"input_names": names, "dynamic_axes": dict.fromkeys(names, axes), "dynamo": False}
    torch.onnx.export(model, tuple(batches[0].values()), tmp_path / "model.onnx", **settings)
    program = braze.load(tmp_path / "model.onnx", cuda)

    for batch in batches:
        (ours,) = map(torch.from_dlpack, program.run(batch).values())
        with torch.no_grad():
            truth, eager = exact(*batch.values()), model(*batch.values())
        assert (ours - truth).norm() <= 2 * (eager - truth).norm()


@pytest.mark.slow
def test_gpt2(device):
    tokens = {"vocab_size": 100, "bos_token_id": 0, "eos_token_id": 0}
    model = transformers.GPT2LMHeadModel(
        transformers.GPT2Config(n_layer=2, use_cache=False, **tokens)
    )
    assert_follows_eager(model, device, [padded_tokens(3, 17), padded_tokens(2, 40)])


@pytest.mark.usefixtures("full_precision")
def test_vit(device):
    model = timm.create_model("vit_tiny_patch16_224", depth=2)
    batches = [{"x": torch.randn(count, 3, 224, 224)} for count in (2, 5)]
    assert_follows_eager(model, device, batches)


@pytest.mark.usefixtures("full_precision")
@pytest.mark.parametrize(
    "layout",
    [pytest.param(torch.contiguous_format, marks=pytest.mark.slow), torch.channels_last],
    ids=str,
)
def test_resnet18(device, layout):
    model = timm.create_model("resnet18", zero_init_last=False).to(memory_format=layout)
    model(torch.randn(4, 3, 64, 64))  # For statistics other than 0 and 1.
    batches = [{"x": torch.randn(n, 3, 96, 80).contiguous(memory_format=layout)} for n in (2, 5)]
    assert_follows_eager(model, device, batches)


def test_llama_generates_with_a_growing_cache(device):
    smollm2 = transformers.LlamaConfig(
        hidden_size=576,
        intermediate_size=1536,
        num_attention_heads=9,
        num_key_value_heads=3,
        vocab_size=49152,
        rms_norm_eps=1e-5,
        rope_theta=100000,
        tie_word_embeddings=True,
        num_hidden_layers=2,
    )
    theirs = transformers.LlamaForCausalLM(smollm2).to(device.name).eval()
    ours = copy.deepcopy(theirs)
    ours.forward = torch.compile(ours.forward, backend="braze", dynamic=True)

    prompt = {name: x.to(device.name) for name, x in padded_tokens(2, 7).items()}
    prompt["attention_mask"] = prompt["attention_mask"].flip(1)
    settings = {"min_new_tokens": 12, "max_new_tokens": 12, "do_sample": False, "pad_token_id": 0}
    settings |= {"output_logits": True, "return_dict_in_generate": True}

    launches = braze.stats().launches
    with count_traces() as traces:
        actual, expected = (model.generate(**prompt, **settings) for model in (ours, theirs))
    torch.testing.assert_close(actual.logits, expected.logits, **TOLERANCES)
    assert torch.equal(actual.sequences, expected.sequences)
    assert traces() == 2, "one for the prompt, and one for every later step"
    assert braze.stats().launches > launches


@pytest.mark.slow
def test_gpt2_trains_as_in_eager(device):
    theirs = small_gpt2().to(device.name)
    assert_training_follows_eager(copy.deepcopy(theirs), theirs, seed=0)


def test_ddp_fsdp_and_tensor_parallelism_train_on_two_ranks_with_one_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("BRAZE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("BRAZE_VARIANTS", "wait")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    script = ROOT / "tests" / "python" / "pytorch" / "training.py"
    ranks = [json.loads(line) for line in run_python(script, tmp_path).splitlines()]

    assert len(ranks) == 2 and ranks[0]["weights"] == ranks[1]["weights"]
    entries = [path.read_bytes() for path in (tmp_path / "cache").rglob("*.entry")]
    binaries = sum(b"\x7fELF" in entry for entry in entries)
    kernels = [rank["compiles"] + rank["cache_hits"] for rank in ranks]
    # Unshared, each rank would have its own.
    assert 0 < max(kernels) <= binaries < sum(kernels)
