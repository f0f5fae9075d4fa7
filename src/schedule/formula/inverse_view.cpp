#include "schedule/formula/inverse_view.h"

#include <algorithm>

#include "schedule/formula/indexing.h"
#include "schedule/formula/table.h"

namespace braze::schedule {
namespace {

struct StridedAxis {
  Expr index;
  Expr extent;
  Expr stride;
};

class Inverter {
 public:
  Inverter(const std::vector<Axis>& axes, Expr offset)
      : given_(axes), axes_(axes), offset_(std::move(offset)) {
    for (const Axis& axis : axes) {
      inverse_.indices[axis.index] = axis.index;
    }
  }

  std::optional<InverseView> run(const Expr& rows, const Expr& columns) && {
    while (split_an_axis(Expr(offset_))) {
    }

    std::vector<StridedAxis> down;
    std::vector<StridedAxis> across;
    Expr first = offset_;
    for (const Axis& axis : axes_) {
      if (axis.extent == 1 && !mentions(offset_, axis.index)) {
        located_[axis.index] = 0;
        continue;
      }
      const Expr stride = substitute(offset_, {{axis.index, axis.index + 1}}) - offset_;
      if (!is_size(stride) || stride == 0) {
        return std::nullopt;
      }
      const std::optional<Expr> in_rows = exact_quotient(stride, columns);
      (in_rows ? down : across).push_back({axis.index, axis.extent, in_rows.value_or(stride)});
      first = first - axis.index * stride;
    }
    if (!is_size(first) || !locate(down, row_index(), first / columns, rows) ||
        !locate(across, column_index(), first % columns, columns)) {
      return std::nullopt;
    }

    for (const Axis& axis : given_) {
      Expr& index = inverse_.indices[axis.index];
      index = substitute(index, located_);
      if (!located_.contains(axis.index)) {
        restrict_to(index, axis.extent);
      }
    }
    return std::move(inverse_);
  }

 private:
  /// An index that is divided by a size, as a reshape leaves it, becomes a quotient and a
  /// remainder, which are axes of their own. Returns whether the expression had one.
  bool split_an_axis(const Expr& expr) {
    if (expr.kind() == sym::Kind::floor_div || expr.kind() == sym::Kind::mod) {
      const auto is_divided = [&](const Axis& axis) {
        return is_size(expr.operands()[0] - axis.index) && is_size(expr.operands()[1]);
      };
      if (const auto axis = std::ranges::find_if(axes_, is_divided); axis != axes_.end()) {
        split(axis, expr.operands()[0] - axis->index, expr.operands()[1]);
        return true;
      }
    }
    return std::ranges::any_of(expr.operands(),
                               [&](const Expr& operand) { return split_an_axis(operand); });
  }

  void split(std::vector<Axis>::iterator position, const Expr& shift, const Expr& divisor) {
    const Axis whole = std::move(*position);
    const Axis outer = {sym::symbol(whole.index.name() + "q"),
                        ceil_div(whole.extent + shift, divisor)};
    const Axis inner = {sym::symbol(whole.index.name() + "r"), divisor};
    *position = outer;
    axes_.push_back(inner);
    inverse_.needs = sym::all_of({inverse_.needs, sym::less_equal(0, shift), less(0, divisor)});

    const sym::Substitution parts = {{whole.index, outer.index * divisor + inner.index - shift}};
    for (auto& [name, index] : inverse_.indices) {
      index = substitute(index, parts);
    }
    offset_ = sym::Facts(less(inner.index, divisor)).simplify(substitute(offset_, parts));
  }

  void restrict_to(const Expr& index, const Expr& extent) {
    inverse_.exists =
        sym::all_of({inverse_.exists, sym::less_equal(0, index), less(index, extent)});
  }

  /// Finds the indices of the axes that lie along one side, from `first` on. Each one's stride must
  /// be a multiple of that inside it.
  bool locate(std::vector<StridedAxis> axes, const Expr& position, const Expr& first,
              const Expr& side) {
    Expr rest = position - first;
    Expr last = first;
    StridedAxis inner = {0, 1, 1};
    const auto settle = [&](const Expr& index) {
      restrict_to(index, inner.extent);
      if (inner.index != 0) {
        located_[inner.index] = index;
      }
    };

    while (!axes.empty()) {
      const auto next = std::ranges::find_if(axes, [&](const StridedAxis& one) {
        return std::ranges::all_of(axes, [&](const StridedAxis& other) {
          return exact_quotient(other.stride, one.stride).has_value();
        });
      });
      if (next == axes.end()) {
        return false;
      }
      const Expr room = *exact_quotient(next->stride, inner.stride);
      inverse_.needs = sym::all_of({inverse_.needs, less(0, room), less_equal(inner.extent, room)});
      settle(rest % room);

      rest = rest / room;
      last = last + (next->extent - 1) * next->stride;
      inner = *next;
      axes.erase(next);
    }
    settle(rest);
    inverse_.needs = sym::all_of({inverse_.needs, sym::less_equal(0, first), less(last, side)});
    return true;
  }

  const std::vector<Axis>& given_;
  /// The same, of which some are split.
  std::vector<Axis> axes_;
  Expr offset_;
  sym::Substitution located_;
  InverseView inverse_;
};

}  // namespace

std::optional<InverseView> invert_view(const std::vector<Axis>& axes, const Expr& offset,
                                       const Expr& rows, const Expr& columns) {
  return Inverter(axes, offset).run(rows, columns);
}

}  // namespace braze::schedule
