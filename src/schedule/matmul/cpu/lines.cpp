#include "schedule/matmul/cpu/lines.h"

#include "schedule/formula/indexing.h"

namespace braze::schedule::cpu::matmul {

Window with_any_images(Window window, Signature& signature) {
  window.batch = signature.count(window.batch);
  window.channels = signature.size(window.channels);
  for (Window::Axis& axis : window.axes) {
    axis.input = signature.size(axis.input);
    axis.output = signature.count(axis.output);
    axis.before = signature.size(axis.before, {});
  }
  return window;
}

std::vector<Expr> each_axis(const Window& window, Expr Window::Axis::* member) {
  std::vector<Expr> sizes;
  sizes.reserve(window.axes.size());
  for (const Window::Axis& axis : window.axes) {
    sizes.push_back(axis.*member);
  }
  return sizes;
}

void for_each_line(KernelBuilder& builder, const Window& window, const RowBlock& block,
                   const std::function<void(const Line&)>& body) {
  std::vector<Expr> extents = each_axis(window, &Window::Axis::output);
  const Expr length = extents.back();
  extents.pop_back();
  extents.insert(extents.begin(), window.batch);

  const Expr bottom = block.top + block.count;
  builder.loop(block.top / length, ceil_div(bottom, length), 1, [&](const Expr& number) {
    const Expr first = number * length;
    body({number,
          unflatten(number, extents),
          {at_least(builder, 0, max(block.top - first, 0)),
           at_least(builder, 1, min(bottom - first, length))},
          first - block.top});
  });
}

InputLine line_under(const Window& window, const Line& line, std::span<const Expr> taps) {
  InputLine found{line.place[0], 1};
  for (std::size_t i = 0; i + 1 < window.axes.size(); ++i) {
    const Window::Axis& axis = window.axes[i];
    const Expr place = line.place[i + 1] * axis.stride + taps[i] * axis.dilation - axis.before;
    found = {found.start * axis.input + place,
             sym::all_of({found.exists, less_equal(0, place), less(place, axis.input)})};
  }
  return {found.start * window.axes.back().input, found.exists};
}

RowTable::RowTable(KernelBuilder& builder, const Blocking& blocking)
    : buffer_(builder.allocate("table", loops::Space::local, i64, blocking.row_limit)) {}

void RowTable::set(KernelBuilder& builder, const Expr& row, const Expr& index) const {
  builder.store({buffer_, row}, builder.index(index, i64));
}

Expr RowTable::get(KernelBuilder& builder, const Expr& row) const {
  return builder.checked(builder.load({buffer_, row}), loops::opaque_limit);
}

Phases::Phases(const Window& convolution, std::vector<Expr> sides, Signature& signature)
    : sides_(std::move(sides)) {
  for (const Window::Axis& axis : convolution.axes) {
    extents_.push_back(signature.size(axis.output));
  }
}

void Phases::start_block(KernelBuilder& builder, const Blocking& blocking) {
  tables_.clear();
  while (tables_.size() <= sides_.size()) {
    tables_.emplace_back(builder, blocking);
  }
}

void Phases::note(KernelBuilder& builder, const Line& line, const Expr& pixel) const {
  Expr first = line.place[0];
  for (std::size_t i = 0; i < sides_.size(); ++i) {
    const Expr corner = (i + 1 < sides_.size() ? line.place[i + 1] : pixel) * sides_[i];
    first = first * extents_[i] + corner;
    tables_[i + 1].set(builder, pixel + line.shift, extents_[i] - corner);
  }
  tables_[0].set(builder, pixel + line.shift, first);
}

ResultRow Phases::result(KernelBuilder& builder, const Expr& row, const Expr& phase) const {
  const std::vector<Expr> place = place_of(phase);
  ResultRow result{tables_[0].get(builder, row) + flatten(place, extents_)};
  for (std::size_t i = 0; i < sides_.size(); ++i) {
    if (sides_[i] != 1) {
      result.exists = both(result.exists, less(place[i], tables_[i + 1].get(builder, row)));
    }
  }
  return result;
}

std::vector<Expr> Phases::place_of(const Expr& phase) const {
  return unflatten(phase, sides_);
}

}  // namespace braze::schedule::cpu::matmul
