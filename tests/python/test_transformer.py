import json

import numpy as np
import onnxruntime
import pytest

import braze
from bert import INPUTS, VOCABULARY, save_bert
from support import ROOT, run_python

MINILM = "Xenova/all-MiniLM-L6-v2"
SENTENCES = [
    "Hello.",
    "The quick brown fox jumps over the lazy dog.",
    "Zürich's naïve café serves crème brûlée for 12.50 €, or so I am told by people who go there.",
    "A compiler that meets a new shape on every request " * 12,
]


def assert_agrees_with_onnxruntime(path, device, batches):
    program, session = braze.load(path, device), onnxruntime.InferenceSession(path)
    for batch in batches:
        inputs = dict(zip(INPUTS, batch, strict=True))
        actual = program.run(inputs)["last_hidden_state"].numpy()
        expected = session.run(["last_hidden_state"], inputs)[0]
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4, strict=True)


def minilm(*batches):
    """The model's path, and its inputs for each batch of sentences."""
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(MINILM, "tokenizer.json"))
    tokenizer.enable_padding()

    def encode(sentences):
        rows = [
            (each.ids, each.attention_mask, each.type_ids)
            for each in tokenizer.encode_batch(sentences)
        ]
        return np.array(rows).transpose(1, 0, 2)

    return hf_hub_download(MINILM, "onnx/model.onnx"), list(map(encode, batches))


def test_minilm_embeds_sentences_as_onnxruntime_does():
    path, batches = minilm(SENTENCES, SENTENCES[:1], SENTENCES[:3])
    assert batches[0][1].min() == 0, "the short sentences are padded"
    assert_agrees_with_onnxruntime(path, "cpu", batches)


@pytest.mark.usefixtures("no_spare_variants")
def test_minilm_runs_on_opencl(opencl):
    path, batches = minilm(SENTENCES[:2])
    assert_agrees_with_onnxruntime(path, opencl, batches)


def test_the_minilm_example_ranks_a_paraphrase_first():
    lines = run_python(ROOT / "examples" / "embed.py").splitlines()
    itself, paraphrase, unrelated = (float(line.split()[0]) for line in lines)
    assert itself == 1 and paraphrase > unrelated + 0.2


def test_a_small_bert_agrees_with_onnxruntime(tmp_path, device):
    generator = np.random.default_rng(0)

    def batch(rows, length):
        mask = np.arange(length) <= generator.integers(length, size=(rows, 1))
        ids = generator.integers(VOCABULARY, size=(rows, length))
        return ids, mask.astype(np.int64), ids % 2

    batches = [batch(*shape) for shape in [(4, 16), (1, 1), (3, 37), (32, 8), (1, 256)]]
    assert_agrees_with_onnxruntime(save_bert(tmp_path / "bert.onnx"), device, batches)


def test_new_shapes_neither_wait_for_a_compiler_nor_keep_it_busy(tmp_path, device):
    script, model = ROOT / "benchmarks" / "shapes.py", save_bert(tmp_path / "bert.onnx")
    figures = json.loads(run_python(script, model, "--device", device, "--json"))

    assert [figures[phase]["calls"] for phase in ("first", "next", "more")] == [1, 200, 1000]
    assert [figures[phase]["compile_waits"] for phase in ("first", "next", "more")] == [1, 0, 0]
    assert figures["more"]["compiles"] <= 2
