"""Real architectures with random weights, so that no benchmark needs a download."""

from typing import Any

import torch

# The name of transformers' model type, and where the configuration differs from its default.
CONFIGS: dict[str, tuple[str, dict[str, Any]]] = {
    "bert-tiny": (
        "bert",
        dict(hidden_size=128, num_hidden_layers=2, num_attention_heads=2, intermediate_size=512),
    ),
    "minilm": ("bert", dict(hidden_size=384, num_hidden_layers=6, intermediate_size=1536)),
    "bert-base": ("bert", {}),
    "mpnet": ("mpnet", {}),
    "deberta-v3": (
        "deberta-v2",
        dict(
            vocab_size=32000,
            hidden_size=768,
            num_hidden_layers=6,
            num_attention_heads=12,
            intermediate_size=3072,
            relative_attention=True,
            position_buckets=256,
            pos_att_type=["p2c", "c2p"],
            position_biased_input=False,
            share_att_key=True,
            norm_rel_ebd="layer_norm",
        ),
    ),
    "gpt2": ("gpt2", {}),
    "opt": ("opt", dict(vocab_size=32000, num_hidden_layers=6)),
    "t5-small": ("t5", {}),
    "smollm2": (
        "llama",
        dict(
            vocab_size=49152,
            hidden_size=576,
            intermediate_size=1536,
            num_hidden_layers=30,
            num_attention_heads=9,
            num_key_value_heads=3,
        ),
    ),
    # These two have a few of their layers, and a vocabulary of 32,000.
    "llama-1b": (
        "llama",
        dict(hidden_size=2048, intermediate_size=8192, num_hidden_layers=6, num_key_value_heads=8),
    ),
    "gemma2-2b": ("gemma2", dict(vocab_size=32000, num_hidden_layers=4)),
    "whisper-small": (
        "whisper",
        dict(
            d_model=768,
            encoder_layers=12,
            encoder_attention_heads=12,
            encoder_ffn_dim=3072,
            decoder_layers=0,
        ),
    ),
    "wav2vec2": ("wav2vec2", {}),
    "dinov2-small": ("dinov2", dict(hidden_size=384, num_attention_heads=6, image_size=518)),
    "detr": ("detr", {}),
}


class HiddenStates(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, first: torch.Tensor, mask: torch.Tensor | None = None) -> Any:
        named = {} if mask is None else {"attention_mask": mask}
        return self.model(first, **named).last_hidden_state


def config(name: str, **changes: Any) -> Any:
    import transformers

    kind, settings = CONFIGS[name]
    return transformers.AutoConfig.for_model(kind, **settings, **changes, use_cache=False)


def perturbed(model: torch.nn.Module) -> torch.nn.Module:
    """Biases start as 0 and scales as 1, which a compiler would fold away."""
    for vector in (each for each in model.parameters() if each.ndim == 1):
        vector.data += 0.02 * torch.randn_like(vector)
    return model


def hidden_states(name: str, attention: str = "eager") -> torch.nn.Module:
    """The model without its head; of T5 and Whisper, the encoder."""
    import transformers

    torch.manual_seed(0)
    model = transformers.AutoModel.from_config(config(name), attn_implementation=attention)
    if model.config.model_type in ("t5", "whisper"):
        model = model.get_encoder()
    return HiddenStates(perturbed(model)).eval()


def padding_mask(batch: int, length: int) -> torch.Tensor:
    """The rows fill from all to half of the length."""
    return (torch.arange(length) < torch.linspace(length, length // 2, batch)[:, None]).long()
