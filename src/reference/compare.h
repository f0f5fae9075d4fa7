// Compares a device's results with the reference's, under a tolerance for each element.
//
// The tolerance is a running error bound: each node passes on its operands' bounds and adds the
// error that it is allowed. So it is 0 for integers and for data that is only moved, a few ulp for
// pointwise work, and grows with a sum's length and with cancellation, and with nothing else.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "reference/reference.h"

namespace braze::reference {

struct Expected {
  Array values;
  /// Infinite where rounding could decide a comparison, an overflow, or the sign of an infinity.
  std::vector<double> tolerances;
  /// Whether a function that may be approximated has gone into it.
  bool is_approximate = false;
  /// Of a node's graph::Node::results.
  std::vector<Expected> results = {};
};

/// What is expected of one node, other than an input.
Expected expected_of(const graph::Node& node, const std::vector<const Expected*>& operands,
                     const graph::Sample& sizes);

/// Empty if the result is right. Otherwise it says where that differs, and by how much.
std::string explain_difference(const Expected& expected, const Array& actual);

/// 0 between two NaNs, and infinite between one and a number.
double distance(double a, double b);

std::map<std::string, Expected> expected_outputs(const graph::Graph& graph, const Arrays& inputs);

/// Empty if the outputs are right. Otherwise it says which differs, where, and by how much.
std::string explain_mismatch(const std::map<std::string, Expected>& expected,
                             const Arrays& outputs);
std::string explain_mismatch(const graph::Graph& graph, const Arrays& inputs,
                             const Arrays& outputs);

}  // namespace braze::reference
