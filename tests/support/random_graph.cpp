#include "support/random_graph.h"

#include <algorithm>
#include <cmath>

#include "graph/shape.h"
#include "support/random.h"
#include "support/random_generator.h"
#include "symbolic/tape.h"

namespace braze::support {
namespace {

using reference::Element;

std::int64_t random_size(Random& random, const sym::Expr& symbol, bool is_long) {
  const std::int64_t size =
      is_long ? random.pick({31,  32,  33,   64,   67,   127,  128,  129,  255,  256,  257, 384,
                             509, 768, 1000, 1021, 1024, 1025, 2048, 2053, 3001, 4096, 4099})
      : random.one_in(20) ? 0
                          : random.pick({1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 8, 13, 16, 24});
  const std::int64_t step = symbol.divisor();
  return std::clamp((size + step - 1) / step * step, symbol.bounds().lower, symbol.bounds().upper);
}

graph::Sample random_sample(Random& random, const std::vector<sym::Expr>& symbols) {
  graph::Sample sample;
  const int long_one = random.below(symbols.size() + 1);
  for (std::size_t i = 0; i < symbols.size(); ++i) {
    sample[symbols[i]] = random_size(random, symbols[i], i == long_one);
  }

  for (const sym::Expr& twin : symbols) {
    for (const sym::Expr& symbol : symbols) {
      if (twin.name() == symbol.name() + std::string(twin_suffix)) {
        sample[twin] = random.one_in(2) ? 1 : sample[symbol];
      }
    }
  }
  return sample;
}

bool is_legal_and_small(const graph::Graph& graph, const graph::Sample& sample,
                        std::int64_t max_elements) {
  const auto holds = [&](const sym::Requirement& requirement) {
    return sym::evaluate(requirement.condition, sample) != 0;
  };
  const auto is_small = [&](const graph::Node& node) {
    return sym::evaluate(sym::product(node.shape), sample) <= max_elements;
  };
  return std::ranges::all_of(graph.requirements, holds) &&
         std::ranges::all_of(graph.nodes, is_small);
}

/// Coarse values tie with each other and land on halves. Fine ones use every bit.
Scalar random_element(Random& random, DType type, bool coarse, bool special_values) {
  if (type == boolean) {
    return Scalar::from_integer(type, random.below(2));
  }
  if (is_integer(type)) {
    if (random.one_in(50)) {
      return random.one_in(2) ? Scalar::lowest(type) : Scalar::highest(type);
    }
    return Scalar::from_integer(
        type, coarse ? random.between(-3, 9) : static_cast<std::int64_t>(random.bits()));
  }

  if (special_values && random.one_in(100)) {
    return Scalar::from_double(type, random.pick({INFINITY, -INFINITY, NAN, -0.0F}));
  }
  return Scalar::from_double(type, coarse ? random.between(-8, 8) / 4.0 : 2 * random.real());
}

}  // namespace

RandomProgram::RandomProgram(std::uint64_t seed, RandomOptions options)
    : seed_(seed), options_(std::move(options)), graph_(generate_graph(seed, options_)) {}

reference::Arrays RandomProgram::inputs(std::uint64_t call) const {
  Random random(Random(seed_).bits() + call);
  const std::vector<sym::Expr> symbols = graph::symbols_of(graph_);

  graph::Sample sample;
  for (const sym::Expr& symbol : symbols) {
    sample[symbol] = typical_size;
  }
  for (int tries = 0; tries < 100; ++tries) {
    graph::Sample drawn = random_sample(random, symbols);
    if (is_legal_and_small(graph_, drawn, options_.max_elements)) {
      sample = std::move(drawn);
      break;
    }
  }

  reference::Arrays arrays;
  for (const graph::InputPort& port : graph_.inputs) {
    reference::Sizes sizes;
    for (const sym::Expr& size : port.shape) {
      sizes.push_back(sym::evaluate(size, sample));
    }

    reference::Array& array = arrays[port.name];
    array = reference::Array::zeros(graph_[port.node].type, sizes);
    const bool coarse = random.one_in(is_float(array.type) ? 4 : 2);
    for (Element& element : array.elements) {
      element =
          Element::from_scalar(random_element(random, array.type, coarse, options_.special_values));
    }
  }
  return arrays;
}

}  // namespace braze::support
