"""Whole models of families that no schedule or heuristic was tuned on.

They show what a user's own model may expect. Once one has guided a change, move it to `models`, and
put another family in its place.
"""

from collections.abc import Iterator
from dataclasses import replace

from wide.case import Case
from wide.cases.models import f16, f32, text, vision

# MPNet's attention has a bias, which the unmasked one would drop.
TEXT = [text("mpnet", attention="eager"), text("opt")]
VISION = [
    vision("beit-b", "beit_base_patch16_224"),
    vision("pvt-v2", "pvt_v2_b1"),
    vision("poolformer-v2", "poolformerv2_s12"),
    vision("vovnet", "ese_vovnet19b_dw"),
]


def cases(device: str) -> Iterator[Case]:
    is_gpu = device == "cuda"
    texts = [(1, 32), (64, 256) if is_gpu else (8, 128)]
    batches = [(1,), (128,) if is_gpu else (8,)]
    for models, shapes in (TEXT, texts), (VISION, batches):
        for model in models:
            case = model.case(device, f16 if is_gpu else f32, "onnx")
            yield from replace(case, group="untuned").at(*shapes)
