"""A language model exported with its past keys and values, as examples/generate.cpp takes it.

python benchmarks/decoder.py HuggingFaceTB/SmolLM2-135M-Instruct model.onnx
"""

import sys
from pathlib import Path
from typing import Any

import torch
import transformers


class Step(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: torch.Tensor, mask: torch.Tensor, *past: torch.Tensor) -> Any:
        cache = transformers.DynamicCache(zip(past[::2], past[1::2], strict=True))
        logits = self.model(ids, attention_mask=mask, past_key_values=cache).logits
        return logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))


def export(model: Any, path: Path) -> None:
    config = model.config
    heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
    shape = (2, heads, 4, config.hidden_size // config.num_attention_heads)
    pasts = [f"past_{index}" for index in range(2 * config.num_hidden_layers)]
    axes = {"input_ids": {0: "batch", 1: "length"}, "attention_mask": {0: "batch", 1: "total"}}
    axes |= {name: {0: "batch", 2: "past"} for name in pasts}

    with torch.device(model.device), torch.no_grad():
        example = [torch.ones(2, length, dtype=torch.int64) for length in (3, 7)]
        example += [torch.zeros(shape, dtype=model.dtype) for _ in pasts]
        torch.onnx.export(
            Step(model).eval(),
            tuple(example),
            path,
            input_names=list(axes),
            output_names=["logits", *(name.replace("past", "present") for name in pasts)],
            dynamic_axes=axes,
            dynamo=False,
        )


if __name__ == "__main__":
    name, output = sys.argv[1:]
    export(
        transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32), Path(output)
    )
