#include "schedule/window/problem.h"

#include <algorithm>
#include <utility>

#include "base/dtype.h"
#include "base/format.h"
#include "schedule/formula/indexing.h"
#include "schedule/variant.h"

namespace braze::schedule {

Expr leading_index(std::size_t axis) {
  return sym::symbol(braze::format("$leading{}", axis));
}

WindowProblem::WindowProblem(const Anchored& group, PartLayout layout, const device::Target& target)
    : window(std::get<WindowSizes>(group.anchor)),
      masks_lanes(target.is_cpu()),
      type(compute_type(group.type)),
      x(std::get<int>(group.operands[0])) {
  if (group.operands.size() > 1) {
    weights = std::get<int>(group.operands[1]);
  }

  std::vector<Expr> indices = {plane_index()};
  std::vector<Expr> extents = {window.shape.batch};
  for (std::size_t i = 0; i < axes().size(); ++i) {
    indices.push_back(i + 1 < axes().size() ? leading_index(i) : column_index());
    extents.push_back(axes()[i].output);
  }
  indices.push_back(channels() == 1 ? 0 : row_index());
  extents.push_back(channels());

  sym::Facts inside;
  for (std::size_t i = 0; i < indices.size(); ++i) {
    inside.assume(less(indices[i], extents[i]));
  }
  auto [formula, term] = epilogue_at(group, layout, flatten(indices, extents), inside);
  result = term;
  spans = formula.spans;
  kernel = kernel_taking(kernel_name(weights ? "depthwise" : "pool", formula), group.buffers,
                         group.sizes);

  // A table knows that a term varies by the column that it mentions.
  Formula analysed = formula;
  sym::Substitution as_column;
  for (std::size_t i = 0; i + 1 < axes().size(); ++i) {
    as_column[leading_index(i)] = leading_index(i) * column_index();
  }
  map_expressions(analysed, [&](const Expr& expr) { return substitute(expr, as_column); });
  epilogue = make_table(std::move(analysed), channels(), axes().back().output);
  epilogue.formula = std::move(formula);

  using Axis = WindowSizes::Axis;
  spans.insert(spans.end(), {product(extents),
                             window.shape.batch * window.shape.product(&Axis::input) * channels(),
                             window.sets * window.shape.product(&Axis::kernel) * channels()});
}

bool WindowProblem::has_lanes_in_space() const {
  return channels() == 1 && !window.shape.transposed &&
         (masks_lanes || axes().back().before.constant());
}

bool WindowProblem::can_slide(int most) const {
  const std::int64_t count =
      window.shape.product(&WindowSizes::Axis::kernel).constant().value_or(0);
  return axes().size() == 2 && !window.shape.transposed && 0 < count && count <= most &&
         axes()[1].kernel.value() <= most_taps &&
         axes()[0].stride.value() < axes()[0].kernel.value();
}

Phases WindowProblem::columns(int lanes) const {
  return lanes > 1 && has_lanes_in_space() ? Phases::joined(axes().back())
                                           : Phases(axes().back(), window.shape.transposed);
}

Lanes WindowProblem::lanes(int count, bool aligned_access) const {
  return {.along = has_lanes_in_space() ? column_index() : row_index(),
          .count = count,
          .aligned_access = aligned_access};
}

int even_width(const Expr& extent, int widest) {
  const std::optional<std::int64_t> known = extent.constant();
  return known > 0 ? static_cast<int>(ceil_div(extent, ceil_div(extent, widest)).value()) : widest;
}

}  // namespace braze::schedule
