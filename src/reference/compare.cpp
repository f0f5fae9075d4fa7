#include "reference/compare.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>

#include "base/format.h"
#include "base/overloaded.h"
#include "graph/attention.h"
#include "graph/shape.h"
#include "reference/definition.h"
#include "reference/interpreter.h"
#include "symbolic/tape.h"

namespace braze::reference {
namespace {

using Reals = std::vector<double>;

constexpr double infinity = std::numeric_limits<double>::infinity();

/// What an approximated f32 function is allowed.
constexpr double function_ulps = 4;

struct Precision {
  explicit Precision(DType type)
      // The reference itself computes in f64, and errs as much as a device does.
      : ulp(type == f16    ? 0x1p-10
            : type == bf16 ? 0x1p-7
            : type == f32  ? 0x1p-23
                           : 0x1p-50),
        tiniest(type == f16   ? 0x1p-24
                : type == f64 ? 0x1p-1022
                              : 0x1p-126),
        largest(type == f16   ? 65504
                : type == f64 ? 0x1p1023
                              : 0x1p127) {}

  double ulp;
  double tiniest;
  double largest;
};

/// A node's error once it has computed `value` within `ulps`, and perhaps stored it.
double with_rounding(double error, double value, DType type, double ulps) {
  if (!std::isfinite(value)) {
    return std::isinf(error) ? infinity : 0;
  }
  const Precision stored(type);
  const double size = std::fabs(value) + error;
  const double store_ulps = !is_half(type) ? 0 : ulps > 1 ? 1 : 0.5;
  error += size * (ulps * Precision(compute_type(type)).ulp + store_ulps * stored.ulp);
  return size < stored.largest ? error + stored.tiniest : infinity;
}

/// Errors of a sum of `count` terms add up like a random walk, unless the terms are alike; the
/// factor covers a plain loop over some thousands of equal ones.
double summation_ulps(std::int64_t count) {
  const auto terms = static_cast<double>(count);
  return std::min(terms, 4 * std::sqrt(terms));
}

double apart(Element a, Element b, DType type) {
  return is_float(type) ? distance(a.real(), b.real()) : a == b ? 0 : infinity;
}

bool is_finite(Element element) {
  return std::isfinite(element.real());
}

bool is_exact(ScalarOp op) {
  using enum ScalarOp;
  return only_chooses(op) ||
         std::ranges::count(std::array{cast, bitcast, floor, ceil, trunc, round, trunc_mod}, op) !=
             0;
}

/// A number made from an element's magnitude and its error.
using Measure = std::function<double(double size, double error)>;

/// scale * size + error_scale * error, in which a size that is not finite counts as 0.
Measure mix(double scale, double error_scale) {
  return [=](double size, double error) {
    return (std::isfinite(size) ? size * scale : 0) + (error_scale != 0 ? error * error_scale : 0);
  };
}

/// These two measures are 1 or 0. An infinity times a factor that may be 0 is NaN or either
/// infinity.
double is_infinite(double size, double /*error*/) {
  return std::isinf(size) ? 1 : 0;
}

double may_be_zero(double size, double error) {
  return error > 0 && size <= error ? 1 : 0;
}

bool is_uncertain(const Expected* operand) {
  return std::ranges::count(operand->tolerances, infinity) != 0;
}

std::vector<const Array*> values_of(const std::vector<const Expected*>& operands) {
  std::vector<const Array*> values(operands.size());
  std::ranges::transform(operands, values.begin(), [](auto* operand) { return &operand->values; });
  return values;
}

/// Bounds the error of one node, given its value and its operands' values and errors.
class ErrorBound {
 public:
  ErrorBound(const graph::Node& node, const Array& value, std::vector<const Expected*> operands,
             const graph::Sample& sizes)
      : node_(node), value_(value), operands_(std::move(operands)), sizes_(sizes) {}

  Reals compute() const {
    if (const auto* pointwise = node_.as<graph::Pointwise>()) {
      return pointwise->rounds || !is_half(node_.type)
                 ? of_pointwise(pointwise->op)
                 : rounded(operands_[0]->tolerances,
                           operands_[0]->is_approximate ? function_ulps : 0);
    }
    if (operands_.empty()) {
      const bool counts = node_.as<graph::Iota>() != nullptr || node_.as<graph::Size>() != nullptr;
      const Reals none(value_.elements.size());
      return counts && is_half(node_.type) ? rounded(none, 0) : none;
    }

    if (node_.as<graph::Dequantize>() != nullptr) {
      return of_dequantization();
    }

    if (node_.is_selection()) {
      const bool may_differ =
          std::ranges::any_of(operands_[0]->tolerances, [](double x) { return x > 0; });
      return Reals(value_.elements.size(), may_differ ? infinity : 0);
    }

    const std::optional<ScalarOp> op = node_.scalar_op();
    if (!op && !node_.is_anchor() && node_.results.empty()) {
      return of_movement();
    }
    if (!is_float(node_.type)) {
      const bool is_lost = std::ranges::any_of(operands_, is_uncertain);
      return Reals(value_.elements.size(), is_lost ? infinity : 0);
    }
    if (node_.as<graph::Scatter>() != nullptr && is_uncertain(operands_[1])) {
      return Reals(value_.elements.size(), infinity);
    }
    if (const auto* window = node_.as<graph::Window>();
        window != nullptr && operands_.size() == 1) {
      return of_pool(window->combine);
    }
    return op ? of_reduction(*op) : of_product();
  }

 private:
  /// The measure of every operand but the indices.
  std::vector<Array> measure_all(const Measure& measure) const {
    const bool has_indices = node_.as<graph::Gather>() != nullptr ||
                             node_.as<graph::GatherElements>() != nullptr ||
                             node_.as<graph::Scatter>() != nullptr;
    std::vector<Array> arrays;
    arrays.reserve(operands_.size());
    for (std::size_t i = 0; i < operands_.size(); ++i) {
      arrays.push_back(has_indices && i == 1 ? operands_[i]->values : measured(i, measure));
    }
    return arrays;
  }

  Array measured(std::size_t i, const Measure& measure) const {
    const Expected& operand = *operands_[i];
    Array result = Array::zeros(f64, operand.values.shape);
    for (std::size_t at = 0; at < result.elements.size(); ++at) {
      const double size = std::fabs(operand.values.elements[at].real());
      result.elements[at] = Element::from_real(measure(size, operand.tolerances[at]));
    }
    return result;
  }

  /// The node's own operation, in f64, on other operands.
  Reals rerun(const std::vector<Array>& arrays) const {
    graph::Node node = node_;
    node.type = f64;
    std::vector<const Array*> pointers;
    pointers.reserve(arrays.size());
    for (const Array& array : arrays) {
      pointers.push_back(&array);
    }

    Reals result = run_node(node, pointers, sizes_).to_doubles();
    std::ranges::replace_if(result, [](double error) { return std::isnan(error); }, infinity);
    return result;
  }

  Reals rounded(Reals errors, double ulps) const {
    for (std::size_t at = 0; at < errors.size(); ++at) {
      errors[at] = with_rounding(errors[at], value_.elements[at].real(), node_.type, ulps);
    }
    return errors;
  }

  /// Adding in order is as right as adding in a tree: folding does, and so do scans.
  Reals summed(Reals errors) const {
    errors = rounded(std::move(errors), 0);
    if (node_.type == f64) {
      const Array in_order = run_node(node_, values_of(operands_), sizes_, Sums::in_order);
      for (std::size_t at = 0; at < errors.size(); ++at) {
        errors[at] += apart(in_order.elements[at], value_.elements[at], f64);
      }
    }
    return errors;
  }

  /// How far the result moves when the operands go to the ends of their ranges, or to the points
  /// within them at which a result may jump and come back: 0, and each other.
  double spread(ScalarOp op, std::size_t at) const {
    const std::size_t count = operands_.size();
    std::array<Element, 3> given;
    std::array<double, 3> errors{};
    for (std::size_t i = 0; i < count; ++i) {
      given[i] = operands_[i]->values.elements[at];
      errors[i] = operands_[i]->tolerances[at];
      if (std::isinf(errors[i]) || op == ScalarOp::sin || op == ScalarOp::cos) {
        return errors[i];
      }
    }

    const DType type = operands_.back()->values.type;
    double widest = 0;
    const auto attempt = [&](const std::array<Element, 3>& moved) {
      const Element result = converts(op) ? convert(op, moved[0], type, node_.type)
                                          : reference::apply(op, type, {moved.data(), count});
      widest = std::max(widest, apart(result, value_.elements[at], node_.type));
    };
    for (unsigned corner = 0; corner < 1U << count; ++corner) {
      std::array moved = given;
      for (std::size_t i = 0; i < count; ++i) {
        if (const double error = errors[i]; error > 0) {
          moved[i] =
              Element::from_real(given[i].real() + ((corner >> i & 1) != 0 ? error : -error));
        }
      }
      attempt(moved);
    }
    for (std::size_t i = 0; i < count; ++i) {
      if (may_be_zero(std::fabs(given[i].real()), errors[i]) != 0) {
        std::array moved = given;
        moved[i] = Element::from_real(0);
        attempt(moved);
      }
    }
    if ((op == ScalarOp::equal || op == ScalarOp::not_equal) &&
        may_be_zero(distance(given[0].real(), given[1].real()), errors[0] + errors[1]) != 0) {
      attempt({given[0], given[0]});
    }
    return widest;
  }

  Reals of_pointwise(ScalarOp op) const {
    Reals errors(value_.elements.size());
    for (std::size_t at = 0; at < errors.size(); ++at) {
      errors[at] = spread(op, at);
      if (op == ScalarOp::fma) {
        const double product =
            operands_[0]->values.elements[at].real() * operands_[1]->values.elements[at].real();
        errors[at] = with_rounding(errors[at], product, compute_type(node_.type), 0.5);
      }
    }
    // Such a result is promised to within one ulp of the 16 bits that it is stored in.
    if (op == ScalarOp::cast && is_half(node_.type) && operands_[0]->is_approximate) {
      for (std::size_t at = 0; at < errors.size(); ++at) {
        const double value = value_.elements[at].real();
        if (std::isnormal(value)) {
          errors[at] =
              std::max(errors[at], std::ldexp(Precision(node_.type).ulp, std::ilogb(value)));
        }
      }
    }
    return is_float(node_.type) && !is_exact(op)
               ? rounded(std::move(errors), info(op).costly ? function_ulps : 0.5)
               : errors;
  }

  Reals of_movement() const {
    const bool is_lost =
        node_.as<graph::Concat>() == nullptr && operands_.size() > 1 && is_uncertain(operands_[1]);
    return is_lost ? Reals(value_.elements.size(), infinity) : rerun(measure_all(mix(0, 1)));
  }

  /// A difference and a product, each of which is rounded. A code is at most 255 from its zero.
  Reals of_dequantization() const {
    double inherited = 0;
    for (const Expected* operand : operands_) {
      for (const double error : operand->tolerances) {
        inherited = std::max(inherited, error * UINT8_MAX);
      }
    }
    return rounded(Reals(value_.elements.size(), inherited), 1);
  }

  /// The most elements that go into one result.
  std::int64_t depth() const {
    if (const auto* window = node_.as<graph::Window>()) {
      return sym::evaluate(sym::product(window->kernel), sizes_);
    }
    if (const auto* scan = node_.as<graph::Scan>()) {
      return value_.shape[scan->axis];
    }
    if (const auto* scatter = node_.as<graph::Scatter>()) {
      return operands_[1]->values.shape[scatter->axis] + 1;
    }
    return std::ssize(operands_[0]->tolerances) /
           std::max<std::int64_t>(std::ssize(value_.elements), 1);
  }

  /// The largest measure among the elements that go into each result of a reduction.
  Reals largest_of(const Measure& measure) const {
    graph::Node widest = node_;
    match(widest.operation, [](auto& operation) {
      if constexpr (requires { operation.op; }) {
        operation.op = ScalarOp::max;
      }
      if constexpr (requires { operation.is_logarithmic; }) {
        operation.is_logarithmic = false;
      }
    });
    return ErrorBound(widest, value_, operands_, sizes_).rerun(measure_all(measure));
  }

  Reals of_reduction(ScalarOp op) const {
    const std::int64_t count = depth();
    const double slack = summation_ulps(count) * Precision(compute_type(node_.type)).ulp;
    if (count == 0) {
      return Reals(value_.elements.size());
    }
    if (const auto* scan = node_.as<graph::Scan>(); scan != nullptr && scan->is_logarithmic) {
      // A sum's relative error is its logarithm's absolute one, and each step rounds that too.
      Reals errors = largest_of(mix(0, 1));
      std::ranges::for_each(errors, [&](double& error) { error += function_ulps * slack; });
      return rounded(std::move(errors), summation_ulps(count));
    }
    if (op == ScalarOp::add) {
      return summed(rerun(measure_all(mix(slack, 1))));
    }
    if (op == ScalarOp::mul) {
      Reals errors = rerun(measure_all(mix(1, 1)));
      std::ranges::transform(errors, rerun(measure_all(mix(1, 0))), errors.begin(),
                             [](double a, double b) { return distance(a, b); });

      const Reals infinite = largest_of(is_infinite);
      const Reals vanishing = largest_of(may_be_zero);
      for (std::size_t at = 0; at < errors.size(); ++at) {
        if (infinite[at] > 0 && vanishing[at] > 0) {
          errors[at] = infinity;
        }
      }
      return rounded(std::move(errors), static_cast<double>(count) / 2);
    }
    return largest_of(mix(0, 1));
  }

  /// The maximum under a window that is all padding is exact.
  Reals of_pool(ScalarOp combine) const {
    Reals errors = of_reduction(combine);
    std::ranges::replace(errors, -infinity, 0);
    return errors;
  }

  /// The terms of each sum of a matmul or a convolution.
  std::int64_t products() const {
    if (const auto* matmul = node_.as<graph::Matmul>()) {
      return operands_[0]->values.shape.end()[matmul->a_transposed ? -2 : -1];
    }
    if (node_.as<graph::Window>() != nullptr) {
      return depth();
    }
    return std::ssize(operands_[1]->values.elements) /
           std::max<std::int64_t>(value_.shape.back(), 1);
  }

  Reals product_of(const Measure& left, const Measure& right) const {
    return rerun({measured(0, left), measured(1, right)});
  }

  Reals of_product() const {
    // Tensor cores align a run of products of 8-bit floats to the largest, and keep 13 bits more.
    constexpr double fp8_sum_error = 0x1p-11;
    const double slack = summation_ulps(products()) * Precision(compute_type(node_.type)).ulp +
                         (is_fp8(operands_[0]->values.type) ? fp8_sum_error : 0);

    Reals errors = product_of(mix(slack, 1), mix(1, 1));
    std::ranges::transform(errors, product_of(mix(1, 0), mix(0, 1)), errors.begin(), std::plus<>());
    if (!std::ranges::all_of(value_.elements, is_finite)) {
      for (const Reals& terms :
           {product_of(is_infinite, may_be_zero), product_of(may_be_zero, is_infinite)}) {
        std::ranges::transform(errors, terms, errors.begin(), [](double error, double count) {
          return count > 0 ? infinity : error;
        });
      }
    }
    if (const auto* matmul = node_.as<graph::Matmul>(); matmul != nullptr && matmul->allows_int8) {
      allow_for_int8(errors, matmul->a_transposed);
    }
    if (graph::slides(node_)) {
      allow_for_padding(errors);
    }
    return summed(std::move(errors));
  }

  /// Each element of a row may be off by half a step, of which its greatest has 127.
  void allow_for_int8(Reals& errors, bool a_transposed) const {
    Array steps = measured(0, mix(1, 1));
    const auto depth = static_cast<std::size_t>(products());
    const auto rows = static_cast<std::size_t>(value_.shape.end()[-2]);
    const auto row_of = [&](std::size_t at) {
      return a_transposed ? at / (rows * depth) * rows + at % rows : at / depth;
    };

    Reals greatest(steps.elements.size());
    for (std::size_t at = 0; at < steps.elements.size(); ++at) {
      greatest[row_of(at)] = std::max(greatest[row_of(at)], steps.elements[at].real());
    }
    for (std::size_t at = 0; at < steps.elements.size(); ++at) {
      steps.elements[at] = Element::from_real(greatest[row_of(at)] / (2 * INT8_MAX));
    }
    std::ranges::transform(errors, rerun({steps, measured(1, mix(1, 1))}), errors.begin(),
                           std::plus<>());
  }

  /// A tap beyond the edge may be left out, or its weight multiplied by 0. That differs only for a
  /// weight that is not finite.
  void allow_for_padding(Reals& errors) const {
    if (is_uncertain(operands_[1]) ||
        !std::ranges::all_of(operands_[1]->values.elements, is_finite)) {
      std::ranges::fill(errors, infinity);
    }
  }

  const graph::Node& node_;
  const Array& value_;
  std::vector<const Expected*> operands_;
  const graph::Sample& sizes_;
};

struct Bounded {
  using Value = Expected;

  static const Array& array(const Expected& value) { return value.values; }
  static Expected exact(Array array) {
    std::vector<double> tolerances(array.elements.size());
    return {std::move(array), std::move(tolerances)};
  }
  static constexpr auto compute = expected_of;
};

std::string index_text(const Sizes& shape, std::int64_t position) {
  Sizes index(shape.size());
  for (std::size_t axis = shape.size(); axis-- > 0; position /= shape[axis]) {
    index[axis] = position % shape[axis];
  }
  return join(index);
}

}  // namespace

double distance(double a, double b) {
  const bool same = a == b || (std::isnan(a) && std::isnan(b));
  return same ? 0 : std::isfinite(a - b) ? std::fabs(a - b) : infinity;
}

std::string explain_difference(const Expected& expected, const Array& actual) {
  const Array& wanted = expected.values;
  if (actual.type != wanted.type || actual.shape != wanted.shape) {
    return format("is {}[{}], not {}[{}]", actual.type, join(actual.shape), wanted.type,
                  join(wanted.shape));
  }

  std::vector<std::int64_t> wrong;
  for (std::int64_t at = 0; at < wanted.elements.size(); ++at) {
    if (apart(actual.elements[at], wanted.elements[at], wanted.type) > expected.tolerances[at]) {
      wrong.push_back(at);
    }
  }
  if (wrong.empty()) {
    return "";
  }

  const DType shown = is_float(wanted.type) ? f64 : wanted.type;
  const std::int64_t at = wrong.front();
  return format("({}[{}]) is wrong in {} places, from [{}] to [{}]: first {} for {} +- {:.3g}",
                wanted.type, join(wanted.shape), wrong.size(), index_text(wanted.shape, at),
                index_text(wanted.shape, wrong.back()), actual.elements[at].to_scalar(shown),
                wanted.elements[at].to_scalar(shown), expected.tolerances[at]);
}

Expected expected_of(const graph::Node& node, const std::vector<const Expected*>& operands,
                     const graph::Sample& sizes) {
  if (node.as<graph::Attention>() != nullptr) {
    return {.results = run_definition(graph::definition_of(node), std::span(operands), sizes,
                                      expected_of)};
  }
  if (const auto* picked = node.as<graph::Result>()) {
    return operands[0]->results.at(picked->index);
  }

  Expected result{run_node(node, values_of(operands), sizes, Sums::compensated), {}};
  result.tolerances = ErrorBound(node, result.values, operands, sizes).compute();

  const auto* pointwise = node.as<graph::Pointwise>();
  result.is_approximate =
      is_float(node.type) && ((pointwise != nullptr && info(pointwise->op).costly) ||
                              std::ranges::any_of(operands, &Expected::is_approximate));
  return result;
}

std::map<std::string, Expected> expected_outputs(const graph::Graph& graph, const Arrays& inputs) {
  return interpret<Bounded>(graph, inputs);
}

std::string explain_mismatch(const std::map<std::string, Expected>& expected,
                             const Arrays& outputs) {
  for (const auto& [name, wanted] : expected) {
    const std::string fault =
        outputs.contains(name) ? explain_difference(wanted, outputs.at(name)) : "is missing";
    if (!fault.empty()) {
      return format("output '{}' {}", name, fault);
    }
  }
  return "";
}

std::string explain_mismatch(const graph::Graph& graph, const Arrays& inputs,
                             const Arrays& outputs) {
  return explain_mismatch(expected_outputs(graph, inputs), outputs);
}

}  // namespace braze::reference
