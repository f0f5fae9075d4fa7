// Seeded random programs over symbolic sizes, and calls for them.
//
//   const support::RandomProgram program(seed);
//   const reference::Arrays inputs = program.inputs(call);
//   EXPECT_EQ(reference::explain_mismatch(program.graph(), inputs, run_on_device(inputs)), "")
//       << graph::to_text(program.graph());
//
// The programs are tame: values stay near 1, and nothing discontinuous is applied to a value that
// has been rounded. So the tolerances of reference/compare.h come out tight.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "graph/graph.h"
#include "reference/compare.h"
#include "reference/reference.h"

namespace braze::support {

struct RandomOptions {
  /// Each step adds one operation or a short idiom, such as a normalisation.
  int steps = 10;
  /// The types of inputs and casts. Composites and indices bring in f32, i64 and bool regardless.
  /// By default all that have arithmetic.
  std::vector<DType> types = {all_dtypes.begin(), std::ranges::find_if(all_dtypes, is_fp8)};
  /// Whether some floats, in inputs and in the graph, are NaN or infinite.
  bool special_values = false;
  /// The most elements in any tensor of a call.
  std::int64_t max_elements = 40000;
};

class RandomProgram {
 public:
  explicit RandomProgram(std::uint64_t seed, RandomOptions options = {});

  /// As the builder gives it: not specialised.
  const graph::Graph& graph() const { return graph_; }

  /// A legal call. Its sizes are awkward ones: 0, 1, multiples of 8, and on one axis primes and
  /// neighbours of powers of two as far as `max_elements` allows. Some inputs broadcast only in
  /// some calls, and some repeat their first row.
  reference::Arrays inputs(std::uint64_t call) const;

 private:
  std::uint64_t seed_;
  RandomOptions options_;
  graph::Graph graph_;
};

}  // namespace braze::support
