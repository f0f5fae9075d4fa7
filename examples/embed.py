"""Embeds sentences with all-MiniLM-L6-v2, and compares each with the first.

Needs `pip install huggingface_hub 'tokenizers<1'`. Give sentences as arguments, or none for a
sample.
"""

import sys

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import braze

MODEL = "Xenova/all-MiniLM-L6-v2"
sentences = sys.argv[1:] or [
    "A man is playing the guitar.",
    "Someone performs a song on a stringed instrument.",
    "Interest rates rose again in March.",
]

tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
tokenizer.enable_padding()
tokens = tokenizer.encode_batch(sentences)
ids = np.array([sentence.ids for sentence in tokens])
mask = np.array([sentence.attention_mask for sentence in tokens])

model = braze.load(hf_hub_download(MODEL, "onnx/model.onnx"))
outputs = model.run({"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})

embeddings = (outputs["last_hidden_state"].numpy() * mask[..., None]).sum(axis=1)
embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
for sentence, similarity in zip(sentences, embeddings @ embeddings[0], strict=True):
    print(f"{similarity:5.2f}  {sentence}")
