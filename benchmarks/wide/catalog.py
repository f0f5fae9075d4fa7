"""All the cases, and the tiers."""

import functools

from wide.case import Case
from wide.cases import (
    attention,
    decoding,
    loops,
    matmuls,
    memory,
    models,
    operator_table,
    operators,
    operators_in_pytorch,
    training,
    untuned,
)

# Those that take longest to get ready come first.
GROUPS = [
    models,
    untuned,
    decoding,
    training,
    loops,
    attention,
    matmuls,
    memory,
    operators,
    operator_table,
    operators_in_pytorch,
]

TINY = [
    r"models/bert-tiny (f16|f32) 2x16 (onnx|c\+\+)",
    r"files/bert-tiny int8 2x16 onnx",
    r"decoding/llama-tiny .* 1x9 ",
    r"training/mlp 32 ",
    r"loops/Loop 1 ",
    r"attention/causal .* 1x128 ",
    r"matmuls/bias_gelu 32x",
    r"memory/rmsnorm (16|64)x4096 jit",
    r"operators/Softmax 128 ",
]
QUICK = [
    r"models/(bert-base|t5-small|llama-1b|vit-b|swin-t|resnet50|convnext-t|efficientnet-b0) .*onnx",
    r"models/(minilm|resnet18) f32 .*onnx",
    r"models/minilm .*(1x32 c\+\+|torch)",
    r"files/(minilm (int8|int4)|resnet18 qdq) .*onnx",
    r"decoding/llama-(135m \w+|1b int4) 1x129 ",
    r"training/(mlp|bert-tiny) ",
    r"loops/(lstm|Loop 1|If 1) ",
    r"attention/(plain|causal|soft_cap_window|sdpa) ",
    r"matmuls/(bias_gelu|swiglu|residual_norm|cross_entropy|f32) ",
    r"memory/(bias_gelu|rope|transpose_add|add_layernorm|softmax|layernorm_bwd|column_sum) .*jit",
    r"memory/(distances|upsample|max_pool|stencil|fp8_rows|top_k|argmax|cumsum) ",
    r"operators/(Conv-depthwise|MaxPool|Resize-nearest|TopK-50|Gather|NonZero|MatMulNBits) ",
]
# Ordinary files, as people run them on a CPU.
PUBLISHED = [
    r"models/minilm f32 2x100 onnx",
    r"files/minilm (int8|fp16|int4|optimized int8) 2x100 onnx",
    r"models/(resnet50|convnext-t|efficientnet-b0) f32 1 onnx",
    r"files/resnet18 (qdq|qoperator|fp16) 1 onnx",
    r"models/(detr|dinov2-small|faster-rcnn|ssdlite|wav2vec2) .*onnx",
    r"decoding/llama-135m (f32|int4) 1x257 decoding",
    r"prompts/llama-135m int4 ",
    r"speech/",
]
TIERS = {
    "full": "",
    "quick": "|".join(QUICK),
    "published": "|".join(PUBLISHED),
    "tiny": "|".join(TINY),
}


@functools.cache
def cases(device: str) -> list[Case]:
    return [case for group in GROUPS for case in group.cases(device)]


def find(label: str, device: str) -> Case:
    (case,) = (each for each in cases(device) if each.label == label)
    return case
