"""Streams a language model's continuation of a text.

    python benchmarks/decoder.py HuggingFaceTB/SmolLM2-135M-Instruct model.onnx
    python examples/generate.py model.onnx tokenizer.json "The capital of France is"

Needs `pip install 'tokenizers<1'`.
"""

import argparse

import numpy as np
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import braze

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", help="a decoder in ONNX that takes its past keys and values")
parser.add_argument("tokenizer", help="its tokenizer.json")
parser.add_argument("text")
parser.add_argument("--tokens", type=int, default=40)
parser.add_argument("--temperature", type=float, default=0, help="0 takes the likeliest token")
parser.add_argument("--seed", type=int, default=0)
settings = parser.parse_args()

tokenizer = Tokenizer.from_file(settings.tokenizer)
prompt = tokenizer.encode(settings.text).ids
request = braze.load(settings.model).decoding(capacity=len(prompt) + settings.tokens)

text = DecodeStream(prompt)
print(settings.text, end="")
for (token,) in request.generate(
    {"input_ids": np.array([prompt])},
    settings.tokens,
    temperature=settings.temperature,
    top_k=50,
    top_p=0.9,
    seed=settings.seed,
):
    print(text.step(tokenizer, token) or "", end="", flush=True)
print()
