"""The com.microsoft operators with random attributes and optional inputs, against onnxruntime,
which defines them. BRAZE_TEST_SEEDS=FIRST:COUNT runs other seeds."""

import numpy as np
import onnx
import pytest
from onnxruntime.capi import onnxruntime_pybind11_state

import braze
from onnx_support import Dice, assert_agrees, assert_no_seed_fails, on_every_device, run, save_node
from support import assert_same, fails, sample

# Each gives an operator, its inputs, how many outputs to compare, and its attributes.


def score_options(d, batch, heads, queries, keys, *other_masks):
    masks = [d.integers(0, keys, batch), d.integers(0, 1, batch, keys)]
    mask = d.pick(None, *masks, d.integers(0, 1, batch, queries, keys), *other_masks)
    bias = d.maybe(d.floats(d.pick(1, batch), d.pick(1, heads), queries, keys))
    attributes = {"num_heads": heads, "unidirectional": d.pick(0, 1), "scale": d.maybe(0.4)}
    # At the default of -10000, a score keeps few digits where every key is masked.
    return mask, bias, attributes | {"mask_filter_value": d.pick(-3.0, -30.0)}


def attention(d):
    batch, heads, length, past = d.pick(1, 2), d.pick(1, 2), d.pick(1, 3), d.pick(0, 0, 2)
    sizes = [8 * heads, 8 * heads, (8 if past else d.pick(4, 8)) * heads]
    keys = past + length
    ends_and_starts = np.concatenate([d.integers(1, keys, batch), d.integers(0, 1, batch)])
    mask, bias, attributes = score_options(d, batch, heads, length, keys, ends_and_starts)
    inputs = [d.floats(batch, length, 6), d.floats(6, sum(sizes)) / 3, d.floats(sum(sizes)), mask]
    inputs += [d.floats(2, batch, heads, past, 8), None] if past else [None, bias]
    return "Attention", inputs, 2 if past else 1, attributes | {"qkv_hidden_sizes": sizes}


def multi_head_attention(d):
    batch, heads, queries, keys = d.pick(1, 2), d.pick(1, 2), d.pick(1, 3), d.pick(1, 3, 5)
    past, as_heads, value_size = d.pick((0, False, 8), (0, False, 4), (2, False, 8), (0, True, 8))
    offsets = [np.arange(batch + 1, dtype=np.int32) * size for size in (queries, keys)]
    lengths = np.concatenate([d.integers(1, keys, batch), *offsets])
    mask, bias, attributes = score_options(d, batch, heads, queries, past + keys, lengths)

    inputs = [d.floats(batch, queries, heads * 8)]
    for size in 8, value_size:
        inputs.append(d.floats(batch, *([heads, keys, size] if as_heads else [keys, heads * size])))
    inputs += [d.maybe(d.floats(heads * (16 + value_size))), mask, bias]
    inputs += [d.floats(batch, heads, past, 8) for _ in range(2 if past else 0)]
    return "MultiHeadAttention", inputs, 3 if past else 1, attributes


def group_query_attention(d):
    shared, heads, size = d.pick(1, 2), d.pick(2, 4), d.pick(16, 32)
    length, past = d.pick((3, 0), (3, 0), (1, 0), (1, 4), (1, 4), (2, 3))
    batch, total = 1 if length > 1 and past else d.pick(1, 2), past + length
    keys = d.pick(length, length, 0)
    room = total + d.pick(0, 2) if keys == 0 else d.pick(past, total + 2)

    inputs = [d.floats(batch, length, heads * size)]
    inputs += [d.floats(batch, keys, shared * size) for _ in range(2)]
    if keys and d.pick(False, False, True):
        inputs = [np.concatenate(inputs, 2), None, None]
    inputs += [d.floats(batch, shared, room, size) if room else None for _ in range(2)]
    last = d.integers(0, total - 1, batch)
    last[0] = total - 1
    inputs += [last, np.int32(total)]

    angles, rotates, causal = d.floats(12, d.pick(8, size // 2)), d.pick(0, 1), d.pick(1, 1, 0)
    places = d.maybe(d.integers(0, 8, batch, length + (batch == 1), dtype=np.int64))
    inputs += [np.cos(angles), np.sin(angles), places] if rotates else [None] * 3
    inputs += [d.maybe(d.floats(d.pick(1, batch), d.pick(1, heads), length, total))]
    inputs += [d.pick(None, None, d.floats(heads))]
    attributes = {"num_heads": heads, "kv_num_heads": shared, "scale": d.maybe(0.3)}
    attributes["smooth_softmax"] = d.pick(None, None, 1)
    attributes |= {"do_rotary": rotates, "rotary_interleaved": d.pick(0, 1)}
    # onnxruntime's two kernels differ on the window of a query in the padding.
    window = d.maybe(2) if causal and last.min() + 1 >= length else None
    attributes |= {"softcap": d.maybe(1.5), "local_window_size": window}
    if not causal and HAS_CAUSAL:
        attributes["causal"] = 0
    return "GroupQueryAttention", inputs, 3, attributes


def rotary_embedding(d):
    batch, heads, length, turned = d.pick(1, 2), d.pick(1, 3), d.pick(1, 4), d.pick(4, 8)
    x = d.pick(d.floats(batch, length, heads * 8), d.floats(batch, heads, length, 8))
    places = d.integers(0, 5, *d.pick([1], [batch, length]), dtype=np.int64)
    angles = d.floats(10, turned // 2)
    attributes = {"interleaved": d.pick(0, 1), "scale": d.maybe(2.0)}
    if turned < 8 or d.pick(False, True):
        attributes |= {"num_heads": heads, "rotary_embedding_dim": turned}
    return "RotaryEmbedding", [x, places, np.cos(angles), np.sin(angles)], 1, attributes


def skip_normalization(d):
    op, vectors = d.pick(("SkipLayerNormalization", 2), ("SkipSimplifiedLayerNormalization", 1))
    inputs = [d.floats(2, 3, 8), d.floats(*d.pick([2, 3], [1, 3], [3]), 8), d.floats(8)]
    inputs += [d.maybe(d.floats(8)) for _ in range(vectors)]
    return op, inputs, [0, 3], {"epsilon": d.pick(1e-5, 0.1)}


def embed_layer_normalization(d):
    segments = d.maybe(d.integers(0, 1, 2, 4))
    inputs = [d.integers(0, 8, 2, 4), segments, d.floats(9, 8), d.floats(6, 8)]
    inputs += [None if segments is None else d.floats(2, 8), d.floats(8), d.floats(8)]
    inputs += [d.maybe(d.integers(0, 1, 2, 4)), d.maybe(d.integers(0, 5, d.pick(1, 2), 4))]
    return "EmbedLayerNormalization", inputs, 3, {"epsilon": d.pick(1e-5, 0.1)}


def activation(d):
    x, bias = d.floats(2, 3, 8) * 3, d.floats(8)
    return d.pick(
        ("BiasGelu", [x, bias], 1, {}),
        ("FastGelu", [x, d.maybe(bias)], 1, {}),
        ("Gelu", [x], 1, {}),
        ("QuickGelu", [x], 1, {"alpha": d.maybe(1.0)}),
    )


def fused_matmul(d):
    ranks = d.pick((1, 2), (2, 1), (2, 2), (3, 2), (2, 3), (3, 3), (4, 4), (4, 4))
    # Before a vector, onnxruntime reshapes a matrix that it should transpose.
    names = ["transB"] + ["transA"] * (ranks[1] > 1)
    names += ["transBatchA", "transBatchB"] * (min(ranks) > 2)
    attributes = {name: d.pick(0, 1) for name in names} | {"alpha": d.maybe(0.3)}
    return "FusedMatMul", [d.floats(*[3] * rank) for rank in ranks], 1, attributes


def matmul_n_bits(d):
    bits, block, depth, columns = d.pick(2, 4, 8), d.pick(16, 32), d.pick(32, 40, 96), d.pick(1, 5)
    blocks = -(-depth // block)
    packed = d.integers(0, 255, columns, -(-blocks * bits // 8), dtype=np.uint8)
    zeros = d.pick(None, packed, d.floats(columns, blocks) + 8 if bits == 4 else None)
    codes = d.integers(0, 255, columns, blocks, block * bits // 8, dtype=np.uint8)
    inputs = [d.floats(*d.pick([1], [2, 3]), depth), codes, d.scales(columns, blocks) / 2**bits]
    inputs += [zeros, None, d.maybe(d.floats(columns))]
    return "MatMulNBits", inputs, 1, {"K": depth, "N": columns, "bits": bits, "block_size": block}


def quantized_matmul(d):
    kind, each, rows = d.pick(np.int8, np.uint8), d.pick([], [1], [5]), d.pick([3], [2, 3])
    weights, scales = d.codes(kind, 16, 5), d.scales(*each)
    zeros, bias = d.maybe(d.codes(kind, *each)), d.maybe(d.floats(5))
    if d.pick(False, True):
        return "DynamicQuantizeMatMul", [d.floats(*rows, 16), weights, scales, zeros, bias], 1, {}
    own = d.pick(np.uint8, kind)
    inputs = [d.codes(own, *rows, 16), weights, d.scales(), scales, d.maybe(d.codes(own))]
    return "MatMulIntegerToFloat", [*inputs, zeros, bias], 1, {}


def linear_quantization(d):
    kind, axis = d.pick(np.int8, np.uint8, np.int16), d.pick(None, 0, 1, -1)
    each = [] if axis is None else [4]
    op, x = d.pick(
        ("QuantizeLinear", d.floats(4, 4, 4)), ("DequantizeLinear", d.codes(kind, 4, 4, 4))
    )
    return op, [x, d.scales(*each), d.maybe(d.codes(kind, *each))], 1, {"axis": axis}


HAS_CAUSAL = any(
    "causal" in schema.attributes
    for schema in onnxruntime_pybind11_state.get_all_operator_schema()
    if schema.name == "GroupQueryAttention"
)
# The inputs whose shapes onnxruntime needs when it loads a model.
WEIGHTS = {"EmbedLayerNormalization": range(2, 7), "MatMulNBits": range(1, 6)}
NODES = [attention, multi_head_attention, group_query_attention] * 2
NODES += [group_query_attention, rotary_embedding, skip_normalization, embed_layer_normalization]
NODES += [activation, fused_matmul, matmul_n_bits, quantized_matmul, linear_quantization]


def fault_of(seed, device, folder):
    op, arrays, outputs, attributes = NODES[seed % len(NODES)](Dice(seed))
    inputs = [
        x if x is None or i in WEIGHTS.get(op, ()) else (f"x{i}", x) for i, x in enumerate(arrays)
    ]
    call = dict(each for each in inputs if isinstance(each, tuple))
    path = save_node(folder, f"com.microsoft.{op}", inputs, outputs, **attributes)
    try:
        assert_agrees(path, device, call, error=2e-5)
    except (AssertionError, braze.Error) as error:
        shapes = {name: x.shape for name, x in call.items()}
        return f"{shapes}: {error}", onnx.load(path)
    return None


def test_random_nodes_agree_with_onnxruntime(device, tmp_path, no_spare_variants):
    assert_no_seed_fails(range(3 * len(NODES)), lambda seed: fault_of(seed, device, tmp_path))


def run_attention(folder, device, op, arrays, outputs=1, **attributes):
    inputs = [x if x is None else (f"x{i}", x) for i, x in enumerate(arrays)]
    path = save_node(folder, f"com.microsoft.{op}", inputs, outputs, num_heads=1, **attributes)
    return run(braze.load(path, device), **dict(filter(None, inputs)))


def zeros(*shape):
    return np.zeros(shape, np.float32)


@on_every_device
def test_the_last_query_of_unidirectional_attention_sees_every_key(tmp_path, device):
    value = np.eye(5, 8, dtype=np.float32)[None]
    arrays = [zeros(1, 1, 8), zeros(1, 5, 8), value]
    (y,) = run_attention(tmp_path, device, "MultiHeadAttention", arrays, unidirectional=1)
    np.testing.assert_allclose(y, value.mean(1, keepdims=True), 1e-6)


@on_every_device
def test_a_layer_with_no_keys_of_its_own_attends_to_the_past_and_keeps_it(tmp_path, device):
    key, value = sample(1, 1, 3, 16), sample(1, 1, 3, 16, seed=1)
    arrays = [zeros(1, 1, 16), zeros(1, 0, 16), zeros(1, 0, 16), key, value]
    arrays += [np.int32([2]), np.int32(3)]
    y, *presents = run_attention(tmp_path, device, "GroupQueryAttention", arrays, 3, kv_num_heads=1)
    np.testing.assert_allclose(y, value.mean(2), 1e-6, 1e-6)
    assert_same(presents, np.array([key, value]))


@on_every_device
def test_a_first_prompt_counts_on_from_its_first_position(tmp_path, device):
    ones, table = np.ones((1, 3, 16), np.float32), np.arange(10, dtype=np.float32).repeat(8)
    arrays = [ones, ones, ones, None, None, np.int32([2]), np.int32(3)]
    arrays += [table.reshape(10, 8), zeros(10, 8), [[4, 9, 2]]]
    options = {"kv_num_heads": 1, "do_rotary": 1}
    _, key, _ = run_attention(tmp_path, device, "GroupQueryAttention", arrays, 3, **options)
    assert key[0, 0, :, 0].tolist() == [4, 5, 6]


def test_a_padded_query_whose_window_is_empty_gives_zeros(tmp_path, device):
    ones = np.ones((1, 3, 16), np.float32)
    arrays = [ones, ones, ones, None, None, np.int32([0]), np.int32(3)]
    options = {"kv_num_heads": 1, "local_window_size": 2}
    (y,) = run_attention(tmp_path, device, "GroupQueryAttention", arrays, **options)
    assert y[0, :, 0].tolist() == [1, 1, 0]


@pytest.mark.parametrize(
    ("keys", "last", "phrase"), [(2, 5, "out of range"), (2, -1, "out of range"), (1, 3, "neither")]
)
def test_group_query_attention_refuses_lengths_that_disagree(tmp_path, device, keys, last, phrase):
    arrays = [zeros(1, 2, 16), *[zeros(1, keys, 16)] * 2, *[zeros(1, 1, 3, 16)] * 2]
    arrays += [np.int32([last]), np.int32(5)]
    with fails(phrase):
        run_attention(tmp_path, device, "GroupQueryAttention", arrays, kv_num_heads=1)


def attended(query, key, value, window=99):
    """The last of the keys are the queries'."""
    ahead = np.arange(len(key)) - np.arange(len(key) - len(query), len(key))[:, None]
    weights = np.exp(query @ key.T / 4) * (ahead <= 0) * (ahead > -window)
    return weights / weights.sum(1, keepdims=True) @ value


@pytest.mark.parametrize(
    ("bits", "kind", "scales", "past"),
    [(8, "PER_TENSOR", 1, 0), (8, "PER_CHANNEL", 32, 3), (4, "PER_CHANNEL", 32, 3)],
)
def test_a_quantised_cache_holds_codes(tmp_path, device, bits, kind, scales, past):
    d, length = Dice(0), 1 if past else 3
    codes = np.int8 if bits == 8 else np.uint8
    arrays = [d.floats(1, length, width) for width in (64, 32, 32)]
    arrays += [d.codes(codes, 1, 2, past + length, 2 * bits) for _ in range(2)]
    arrays += [np.int32([past + length - 1]), np.int32(past + length), *[None] * 5]
    arrays += [(1 + np.abs(d.floats(scales))) / 2 ** (bits - 1) for _ in range(2)]
    inputs = [x if x is None else (f"x{i}", x) for i, x in enumerate(arrays)]
    options = {"num_heads": 4, "kv_num_heads": 2, "kv_cache_bit_width": bits}
    options |= {"k_quant_type": kind, "v_quant_type": kind}
    path = save_node(tmp_path, "com.microsoft.GroupQueryAttention", inputs, 3, **options)
    assert_agrees(path, device, dict(filter(None, inputs)), error=2e-5)


@pytest.mark.parametrize("stage", [1, 2])
def test_the_scores_or_the_probabilities_are_a_fourth_output(tmp_path, device, stage):
    arrays = [*sample(3, 1, 4, 16), None, None, np.int32([3]), np.int32(4), None, None, None]
    arrays.append(sample(1, 1, 4, 4))
    inputs = [x if x is None else (f"x{i}", x) for i, x in enumerate(arrays)]
    options = {"num_heads": 1, "kv_num_heads": 1, "qk_output": stage, "softcap": 2.0}
    options["local_window_size"] = 2
    path = save_node(tmp_path, "com.microsoft.GroupQueryAttention", inputs, 4, **options)
    assert_agrees(path, device, dict(filter(None, inputs)), error=2e-5)


def test_queries_and_keys_are_normed_by_head(tmp_path, device):
    query, key, value = sample(3, 1, 4, 16)
    gains = sample(2, 16, seed=1)
    arrays = [query, key, value, None, None, np.int32([3]), np.int32(4), *[None] * 7, *gains]
    options = {"kv_num_heads": 1, "qk_norm_epsilon": 0.5, "k_norm_epsilon": 2.0}
    (y,) = run_attention(tmp_path, device, "GroupQueryAttention", arrays, **options)
    query, key = (
        x[0] / np.sqrt(np.square(x[0]).mean(1, keepdims=True) + epsilon) * gain
        for x, epsilon, gain in zip((query, key), (0.5, 2), gains, strict=True)
    )
    np.testing.assert_allclose(y[0], attended(query, key, value[0]), 1e-5, 1e-5)


@pytest.mark.parametrize(("capacity", "window"), [(3, 3), (5, 3), (16, None)])
def test_padded_chunks_pass_through_a_cache_that_may_evict(tmp_path, device, capacity, window):
    query, key, value = sample(3, 15, 16)
    inputs = [(name, zeros(1, 4, 16)) for name in "qkv"]
    inputs += [(name, zeros(1, 1, capacity, 16)) for name in ("keys", "values")]
    inputs += [("last", np.int32([0])), ("total", np.int32(15)), *[None] * 9]
    inputs += [("counts", np.int32([0]))]
    options = {"num_heads": 1, "kv_num_heads": 1, "local_window_size": window}
    options["sliding_window_cache"] = window and 1
    path = save_node(tmp_path, "com.microsoft.GroupQueryAttention", inputs, 3, **options)
    program, call = braze.load(path, device), dict(filter(None, inputs))

    for start, end in [(0, 2), (2, 6), (6, 6), (6, 7), (7, 11)]:
        chunks = (x[None, start : start + 4] for x in (query, key, value))
        call |= dict(zip("qkv", chunks, strict=True))
        call |= {"last": np.int32([end - 1]), "counts": np.int32([end - start])}
        y, call["keys"], call["values"] = run(program, **call)
        expected = attended(query[start:end], key[:end], value[:end], window or 99)
        np.testing.assert_allclose(y[0, : end - start], expected, 1e-5, 1e-5)

        at_once = capacity - (window or 1) + 1
        evicted = -(-max(end - capacity, 0) // at_once) * at_once
        assert_same(call["keys"][0, 0, : end - evicted], key[evicted:end])
