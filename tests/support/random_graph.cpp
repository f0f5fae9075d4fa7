#include "support/random_graph.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "braze/error.h"
#include "graph/shape.h"
#include "support/random.h"
#include "support/random_generator.h"
#include "symbolic/tape.h"

namespace braze::support {
namespace {

using reference::Element;

/// A power of two or one and a half times one, or a neighbour of those, or any size between.
std::int64_t long_size(Random& random, std::int64_t most) {
  const int top = std::bit_width<std::uint64_t>(most) - 1;
  const int power = 1 << random.between(random.one_in(3) ? top - 2 : 4, top);
  const int edge = random.one_in(4) ? power / 2 * 3 : power;
  return edge + random.pick({0, 0, -1, 1, 8, random.below(power)});
}

std::int64_t random_size(Random& random, const sym::Expr& symbol,
                         std::optional<std::int64_t> most) {
  const std::int64_t size = most ? long_size(random, *most)
                            : random.one_in(20)
                                ? 0
                                : random.pick({1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 8, 13, 16, 24});
  const std::int64_t step = symbol.divisor();
  return std::clamp((size + step - 1) / step * step, symbol.bounds().lower, symbol.bounds().upper);
}

graph::Sample random_sample(Random& random, const std::vector<sym::Expr>& symbols, int long_one,
                            std::int64_t max_elements) {
  graph::Sample sample;
  for (std::size_t i = 0; i < symbols.size(); ++i) {
    sample[symbols[i]] =
        random_size(random, symbols[i], i == long_one ? std::optional(max_elements) : std::nullopt);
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
  try {
    return std::ranges::all_of(graph.requirements, holds) &&
           std::ranges::all_of(graph.nodes, is_small);
  } catch (const Error&) {
    // A long size on several axes can overflow.
    return false;
  }
}

/// Coarse values tie with each other and land on halves. Fine ones use every bit.
Scalar random_element(Random& random, DType type, bool coarse) {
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
  return Scalar::from_double(type, coarse ? random.between(-8, 8) / 4.0 : 2 * random.real());
}

/// A few, so that most rows and columns have none; or a stretch of one, as a mask makes.
void add_special_values(Random& random, std::vector<Element>& elements) {
  for (int left = random.between(1, 3); left > 0 && !elements.empty(); --left) {
    const Element special =
        Element::from_real(random.pick({INFINITY, -INFINITY, -INFINITY, NAN, -0.0F}));
    const std::size_t last = elements.size() - 1;
    const auto first = random.pick<std::size_t>({0, last, random.bits() % elements.size()});
    std::fill_n(&elements[first], random.one_in(4) ? 1 + random.below(last - first + 1) : 1,
                special);
  }
}

reference::Array random_array(Random& random, DType type, const reference::Sizes& sizes,
                              bool special_values) {
  reference::Array array = reference::Array::zeros(type, sizes);
  std::vector<Element>& elements = array.elements;
  const bool coarse = random.one_in(is_float(type) ? 4 : 2);
  std::ranges::generate(elements,
                        [&] { return Element::from_scalar(random_element(random, type, coarse)); });
  if (special_values && is_float(type) && !random.one_in(3)) {
    add_special_values(random, elements);
  }

  if (!elements.empty() && !sizes.empty() && random.one_in(10)) {
    const std::size_t row = elements.size() / sizes[0];
    for (std::size_t at = row; at < elements.size(); ++at) {
      elements[at] = elements[at - row];
    }
  }
  return array;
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
  // The choice of the long axis lasts, or calls that have none would be the most likely to fit.
  for (int tries = 0, long_one = 0; tries < 100; ++tries) {
    long_one = tries % 20 == 0 ? random.below(symbols.size() + 1) : long_one;
    graph::Sample drawn = random_sample(random, symbols, long_one, options_.max_elements);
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
    arrays[port.name] =
        random_array(random, graph_[port.node].type, sizes, options_.special_values);
  }
  return arrays;
}

}  // namespace braze::support
