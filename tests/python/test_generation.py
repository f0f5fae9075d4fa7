"""Decodings of language models: their forms of KV cache, sampling, and generation."""

import numpy as np
import pytest

import braze
from onnx_support import open_session, run, save_text
from support import fails, sample

pytestmark = pytest.mark.usefixtures("no_spare_variants")

VOCABULARY = 40

GROUPED = """
g (int64[b, s] input_ids, int64[b, t] attention_mask, float[b, 1, p, d] past_key,
   float[b, 1, p, d] past_value)
    => (float[b, s, 40] logits, float[b, 1, t, d] key, float[b, 1, t, d] value) {
  counts = ReduceSum<keepdims = 0>(attention_mask, ones)
  lasts = Sub(counts, ones)
  last = Cast<to = 6>(lasts)
  shape = Shape(attention_mask)
  width = Gather(shape, one)
  total = Cast<to = 6>(width)
  x = Gather(table, input_ids)
  qkv = MatMul(x, projection)
  mixed, key, value = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1,
      do_rotary = 1>(qkv, "", "", past_key, past_value, last, total, cosines, sines)
  h = Add(x, mixed)
  logits = MatMul(h, head)
}"""


def save_grouped(folder, text):
    """As onnxruntime-genai's builder writes a decoder, with the size of a head left open."""
    angles = np.outer(np.arange(64), 100 ** -(np.arange(8) / 8)).astype(np.float32)
    weights = {"table": sample(VOCABULARY, 32), "projection": sample(32, 64) / 3}
    weights |= {"head": sample(32, VOCABULARY), "cosines": np.cos(angles), "sines": np.sin(angles)}
    return save_text(folder, text, ones=[1], one=1, **weights)


@pytest.fixture(scope="module")
def grouped(tmp_path_factory):
    return save_grouped(tmp_path_factory.mktemp("gqa"), GROUPED)


def logits_of(path, ids):
    empty = np.zeros((1, 1, 0, 16), np.float32)
    inputs = {"input_ids": np.array([ids]), "attention_mask": np.ones((1, len(ids)), np.int64)}
    return open_session(path).run(None, inputs | {"past_key": empty, "past_value": empty})[0]


def continuation(path, prompt, count):
    ids = list(prompt)
    for _ in range(count):
        ids.append(int(logits_of(path, ids)[0, -1].argmax()))
    return ids[len(prompt) :]


def generated(request, prompt, count, **settings):
    steps = request.generate({"input_ids": np.array([prompt])}, count, **settings)
    return [token for (token,) in steps]


def test_greedy_tokens_are_those_of_onnxruntime_and_a_second_turn_goes_on(grouped, device):
    request, prompt = braze.load(grouped, device).decoding(30), [3, 1, 4]
    answer = generated(request, prompt, 12)
    assert answer == continuation(grouped, prompt, 12)
    assert request.length == 14
    expected = continuation(grouped, [*prompt, *answer, 9], 5)
    assert generated(request, [answer[-1], 9], 5) == expected


def test_a_second_layer_may_share_the_cache_and_have_a_window_and_sinks(tmp_path, device):
    second = """
      no_keys = Constant<value = int64[3] {1, 0, 16}>()
      none = ConstantOfShape(no_keys)
      sinks = Constant<value = float[2] {1, -1}>()
      again = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1,
          local_window_size = 3>(mixed, none, none, key, value, last, total, "", "", "", "", sinks)
      h = Add(x, again)"""
    path = save_grouped(tmp_path, GROUPED.replace("h = Add(x, mixed)", second))
    request = braze.load(path, device).decoding(12)
    assert generated(request, [3, 1, 4], 8) == continuation(path, [3, 1, 4], 8)


def test_a_generation_computes_no_output_but_the_logits(grouped, tmp_path, device):
    failing = "value, float[64, b, s] picked) { picked = Gather<axis = 1>(sines, input_ids)"
    path = save_grouped(tmp_path, GROUPED.replace("value) {", failing))
    request = braze.load(path, device).decoding(12)
    assert generated(request, [3, 9, 4], 5) == continuation(grouped, [3, 9, 4], 5)
    with fails("index 9 is out of range"):
        run(request, input_ids=[[9]], attention_mask=[[1] * 8])


def test_a_slice_of_the_last_positions_hides_no_cache(tmp_path, device):
    """As T5 takes the rows of its position bias."""
    text = """
    g (float[b, s, 2] x, float[b, p, 2] past) => (float[b, ?, 2] present, float[b, s, 2] y) {
      count = Shape<start = 1, end = 2>(x)
      start = Neg(count)
      last = Slice(x, start, end, ones)
      present = Concat<axis = 1>(past, last)
      y = ReduceSum(present, ones)
    }"""
    request = braze.load(save_text(tmp_path, text, ones=[1], end=[2**62]), device).decoding(4)
    x = sample(1, 3, 2)
    run(request, x=x[:, :2])
    np.testing.assert_allclose(run(request, x=x[:, 2:])[0], x.sum(1, keepdims=True), 1e-6)


def test_rows_of_a_batch_have_their_own_lengths_and_ends(grouped, device):
    prompts = [[5, 6, 7, 8], [2, 9]]
    inputs = {"input_ids": np.array([prompts[0], prompts[1] + [0, 0]])}
    inputs["attention_mask"] = np.array([[1, 1, 1, 1], [1, 1, 0, 0]])
    request = braze.load(grouped, device).decoding(20, batch=2)
    first, second = (continuation(grouped, prompt, 8) for prompt in prompts)
    assert np.transpose(list(request.generate(inputs, 8))).tolist() == [first, second]

    request.truncate(0)
    stops = [first[1], second[4]]
    ends = [min(row.index(stop) for stop in stops if stop in row) for row in (first, second)]
    expected = [[first[min(i, ends[0])], second[min(i, ends[1])]] for i in range(max(ends) + 1)]
    assert list(request.generate(inputs, stop_tokens=stops)) == expected


def test_a_prompt_gives_logits_for_only_the_positions_that_are_asked_for(grouped, device):
    request, ids = braze.load(grouped, device).decoding(9), [7, 3, 3, 20, 11]
    inputs = {"input_ids": np.array([ids]), "attention_mask": np.ones((1, 5), np.int64)}
    for last in (2, 1, 8, None):
        request.truncate(0)
        logits = request.run(inputs, last=last)["logits"].numpy()
        np.testing.assert_allclose(logits, logits_of(grouped, ids)[:, -(last or 5) :], 1e-4, 1e-4)
    with fails("at least 1"):
        request.run(inputs, last=0)


def test_a_generation_that_fails_leaves_its_request_usable(grouped, device):
    request, tokens = braze.load(grouped, device).decoding(6), []
    with fails("index 99 is out of range"):
        generated(request, [1, 99], 3)
    assert request.length == 0
    with fails("grow to [7]", "capacity of [6]"):
        tokens.extend(token for (token,) in request.generate({"input_ids": np.array([[1, 2]])}))
    assert (tokens, request.length) == (continuation(grouped, [1, 2], 5), 6)

    request.truncate(1)
    steps = request.generate({"input_ids": np.array([[2]])})
    assert next(steps) == tokens[:1]
    request.truncate(0)
    with fails("has been used otherwise"):
        next(steps)
    with fails("'input_ids' must be given as [1, positions]"):
        request.generate({"input_ids": np.array([1, 2])})


@pytest.mark.parametrize(
    ("settings", "weights"),
    [
        ({}, [1, 0, 0, 0, 0]),
        ({"temperature": 1}, [8, 4, 2, 1, 1]),
        ({"temperature": 0.5}, [64, 16, 4, 1, 1]),
        ({"temperature": 1, "top_k": 3}, [8, 4, 2, 0, 0]),
        ({"temperature": 1, "top_p": 0.7}, [8, 4, 0, 0, 0]),
        ({"temperature": 1, "top_k": 2, "top_p": 0.6}, [1, 0, 0, 0, 0]),
    ],
)
def test_tokens_are_drawn_as_often_as_the_settings_say(grouped, device, settings, weights):
    draws, tokens = 4000, [17, 2, 39, 0, 5]
    logits = np.full((draws, VOCABULARY), -np.inf, np.float32)
    logits[:, tokens] = np.log([8, 4, 2, 1, 1])
    request = braze.load(grouped, device).decoding(1)
    drawn = request.sample(logits, seed=1, **settings).numpy()[:, 0]

    shares = np.zeros(VOCABULARY)
    shares[tokens] = np.divide(weights, sum(weights))
    deviations = np.sqrt(draws * shares * (1 - shares))
    counts = np.bincount(drawn, minlength=VOCABULARY)
    assert np.all(np.abs(counts - draws * shares) <= 4 * deviations)


def test_a_seed_decides_the_tokens_and_bad_settings_are_refused(grouped, device):
    program = braze.load(grouped, device)
    first, again, other = (
        generated(program.decoding(30), [1], 20, temperature=20, top_k=30, seed=seed)
        for seed in (5, 5, 2**64 - 1)
    )
    assert first == again != other
    assert len(set(first)) > 8
    for name, value in [("temperature", -1), ("top_k", -1), ("top_p", 0), ("top_p", np.nan)]:
        with fails(name):
            generated(program.decoding(9), [1], 1, **{name: value})


@pytest.mark.usefixtures("no_earlier_compiles")
@pytest.mark.parametrize("way", ["bundle", "warm_up"])
def test_bundles_and_warming_up_cover_a_generation(grouped, tmp_path, device, way):
    program = braze.load(grouped, device)
    if way == "bundle":
        program.save(tmp_path / "model.brz")
        program = braze.load(tmp_path / "model.brz", device)
    else:
        program.warm_up({"b": 1, "s": (1, 4), "p": (0, 12), "t": (1, 16)})

    before = braze.stats()
    assert generated(program.decoding(16), [3, 1, 4], 9) == continuation(grouped, [3, 1, 4], 9)
    after = braze.stats()
    assert (after.compiles, after.cache_hits) == (before.compiles, before.cache_hits)


def test_a_decoding_takes_the_precision_of_its_model(grouped, device):
    request, ids = braze.load(grouped, device, precision=braze.f16).decoding(4), [7, 3, 20]
    for length, token in enumerate(ids, 1):
        [logits] = run(request, input_ids=[[token]], attention_mask=[[1] * length])
    assert 1e-4 < np.abs(logits[0, 0] - logits_of(grouped, ids)[0, -1]).max() < 0.2


MERGED = """
g (int64[b, s] input_ids, float[b, e, 8] encoded, float[b, p, 8] "past_key_values.own",
   float[b, q, 8] "past_key_values.cross", bool[1] use_cache_branch)
    => (float[b, s, 40] logits, float[b, ?, 8] "present.own", float[b, ?, 8] "present.cross") {
  x = Gather(table, input_ids)
  h, "present.own", "present.cross" = If(use_cache_branch) <
    then_branch = later () => (float[b, s, 8] h1, float[b, ?, 8] own1, float[?, ?, 8] cross1) {
      own1 = Concat<axis = 1>("past_key_values.own", x)
      cross1 = Identity(nothing)
      a1 = ReduceMean(own1, ones)
      c1 = ReduceMax("past_key_values.cross", ones)
      h1 = Sum(x, a1, c1)
    },
    else_branch = first () => (float[b, s, 8] h2, float[b, s, 8] own2, float[b, e, 8] cross2) {
      own2 = Identity(x)
      cross2 = Tanh(encoded)
      a2 = ReduceMean(own2, ones)
      c2 = ReduceMax(cross2, ones)
      h2 = Sum(x, a2, c2)
    }>
  logits = MatMul(h, head)
}"""


def test_a_merged_decoder_keeps_its_cross_attention_cache(tmp_path, device):
    table, head = sample(VOCABULARY, 8), sample(8, VOCABULARY)
    nothing = np.zeros((0, 1, 8), np.float32)
    path = save_text(tmp_path, MERGED, table=table, head=head, ones=[1], nothing=nothing)
    request = braze.load(path, device).decoding(12)
    for seed in range(2):
        encoded, ids = sample(1, 5 + seed, 8, seed=seed), [4, 7]
        request.truncate(0)
        for (token,) in request.generate({"input_ids": np.array([ids]), "encoded": encoded}, 8):
            hidden = table[ids[-1]] + table[ids].mean(0) + np.tanh(encoded[0]).max(0)
            assert token == (hidden @ head).argmax()
            ids.append(token)
        assert len(ids) == 10
