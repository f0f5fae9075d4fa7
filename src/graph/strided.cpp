#include "graph/strided.h"

#include <numeric>

namespace braze::graph {
namespace {

using sym::Expr;

std::optional<Expr> quotient_of(const Expr& a, const Expr& b) {
  return b == 0 ? std::nullopt : a == b ? 1 : exact_quotient(a, b);
}

/// Hands the runs out to the new axes, from the innermost.
std::optional<Strided> reshaped(const Strided& old, const Shape& shape) {
  Strided::Axis rest;
  for (const Strided::Axis& axis : old.axes) {
    rest.insert(rest.end(), axis.begin(), axis.end());
  }

  Strided result{old.first, std::vector<Strided::Axis>(shape.size())};
  for (std::size_t i = shape.size(); i-- > 0;) {
    Strided::Axis& axis = result.axes[i];
    for (Expr wanted = shape[i]; wanted != 1;) {
      if (rest.empty()) {
        return std::nullopt;
      }
      const auto [size, stride] = rest.back();
      if (const std::optional<Expr> more = quotient_of(wanted, size)) {
        axis.insert(axis.begin(), {size, stride});
        rest.pop_back();
        wanted = *more;
      } else if (const std::optional<Expr> left = quotient_of(size, wanted)) {
        axis.insert(axis.begin(), {wanted, stride});
        rest.back() = {*left, stride * wanted};
        wanted = 1;
      } else {
        return std::nullopt;
      }
    }
  }
  return rest.empty() ? std::optional(result) : std::nullopt;
}

Strided::Axis one_run(const Expr& size, const Expr& stride) {
  return size == 1 ? Strided::Axis() : Strided::Axis{{size, stride}};
}

}  // namespace

Strided Strided::dense(const Shape& shape) {
  Strided result{0, std::vector<Axis>(shape.size())};
  Expr stride = 1;
  for (std::size_t i = shape.size(); i-- > 0; stride = stride * shape[i]) {
    result.axes[i] = one_run(shape[i], stride);
  }
  return result;
}

Strided::Axis Strided::runs(std::size_t axis) const {
  Axis joined;
  for (const Run& run : axes[axis]) {
    if (!joined.empty() && joined.back().stride == run.size * run.stride) {
      joined.back() = {joined.back().size * run.size, run.stride};
    } else {
      joined.push_back(run);
    }
  }
  return joined;
}

std::optional<Strided> Strided::through(const Node& view, const Shape& shape) const {
  if (view.as<Reshape>() != nullptr) {
    return reshaped(*this, view.shape);
  }

  Strided result = *this;
  for (std::size_t i = 0; i < shape.size(); ++i) {
    const auto* slice = view.as<Slice>();
    if (const auto* transpose = view.as<Transpose>()) {
      result.axes[i] = axes[transpose->permutation[i]];
    } else if (slice == nullptr) {
      result.axes[i] = view.shape[i] == shape[i] ? axes[i] : one_run(view.shape[i], 0);
    } else if (view.shape[i] != shape[i] || slice->steps[i] != 1) {
      // Only the outermost run can be cut.
      const Axis whole = runs(i);
      if (whole.empty() || (whole.size() > 1 && slice->steps[i] != 1)) {
        return std::nullopt;
      }
      const Expr inner =
          std::accumulate(whole.begin() + 1, whole.end(), Expr(1),
                          [](const Expr& count, const Run& run) { return count * run.size; });
      const std::optional<Expr> start = quotient_of(slice->starts[i], inner);
      const std::optional<Expr> size = quotient_of(view.shape[i], inner);
      if (!start || !size) {
        return std::nullopt;
      }
      result.first = result.first + *start * whole[0].stride;
      result.axes[i] = one_run(*size, slice->steps[i] * whole[0].stride);
      result.axes[i].insert(result.axes[i].end(), whole.begin() + 1, whole.end());
    }
  }
  return result;
}

}  // namespace braze::graph
