#include "model/sampler.h"

#include "graph/control_flow.h"
#include "graph/ops/composites.h"
#include "graph/ops/registry.h"

namespace braze::model {
namespace {

using graph::Value;
using sym::Expr;

Value uniform(Value seed, const graph::Shape& shape) {
  return graph::call_op("random_uniform", {seed, shape});
}

/// The highest of the scores plus Gumbel noise is distributed as their softmax is.
Value draw_from_all(Value scores, Value seed) {
  const auto log = [](Value x) { return graph::apply(ScalarOp::log, {x}); };
  return argmax(scores - log(-log(uniform(seed, scores.shape()))), 1, true);
}

/// From the k likeliest, and of those the fewest whose share is at least p.
Value draw_from_top(Value logits, Value temperature, const Expr& k, Value p, Value seed) {
  graph::Builder& builder = logits.builder();
  const Value tokens = graph::call_op("argsort", {logits, 1, true, k});
  const Value top = widen(graph::call_op("sort", {logits, 1, true, k}));
  const Value weights = graph::apply(ScalarOp::exp, {(top - narrow(top, 1, 0, 1)) / temperature});
  const Value up_to = builder.scan(ScalarOp::add, weights, 1);

  const auto least_above = [&](Value values, Value is_above, Value otherwise) {
    return reduce(ScalarOp::min, where(is_above, values, otherwise), {1}, true);
  };
  const Value total = narrow(up_to, 1, k - 1, 1);
  const Value kept = least_above(up_to, is_at_most(p * total, up_to), total);
  const Value rank = builder.iota(i64, top.shape(), 1);
  const Value drawn =
      least_above(rank, is_less(uniform(seed, total.shape()) * kept, up_to), builder.size(k, i64));
  // Nothing is drawn only if there are no probabilities, and then the first stands in.
  return reduce(ScalarOp::add, where(is_equal(rank, remainder(drawn, k)), tokens, 0), {1}, true);
}

}  // namespace

graph::Graph sampler_graph(Sampler sampler, DType logits_type, const Expr& vocabulary,
                           DType tokens) {
  const Expr seed = sym::symbol("seed", {});
  const Expr step = sym::symbol("step");
  const Expr k = sym::symbol("k", {1, sym::no_upper_bound});

  graph::Builder builder;
  builder.input(graph::sizes_input_name, i64, {3}, {seed, step, k});
  const Value logits = builder.input("logits", logits_type, {sym::symbol("batch"), vocabulary});
  const Value settings = convert(builder.input("settings", f32, {2}), compute_type(logits_type));
  const Value temperature = narrow(settings, 0, 0, 1);

  const auto choose = [&] {
    if (sampler == Sampler::greedy) {
      return argmax(logits, 1, true);
    }
    const Value own_seed =
        graph::call_op("random_bits", {builder.size(seed, i64), builder.size(step, i64)});
    return sampler == Sampler::from_all
               ? draw_from_all(convert(widen(logits) / temperature, f32), own_seed)
               : draw_from_top(logits, temperature, k, narrow(settings, 0, 1, 1), own_seed);
  };
  builder.output("tokens", convert(choose(), tokens));
  return std::move(builder).finish();
}

}  // namespace braze::model
