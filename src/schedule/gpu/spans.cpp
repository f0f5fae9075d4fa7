#include "schedule/gpu/spans.h"

#include <algorithm>

namespace braze::schedule {

int Spans::copy_of(const Span& span) {
  const auto number = std::ranges::find(spans_, span.buffer, &Span::buffer) - spans_.begin();
  if (number == std::ssize(spans_)) {
    spans_.push_back(span);
  }
  return first_buffer_ + static_cast<int>(number);
}

void Spans::load(KernelBuilder& builder) const {
  for (const Span& span : spans_) {
    const DType type = builder.kernel().buffers[span.buffer].element;
    builder.allocate("span", loops::Space::shared, type, span.capacity);
  }
  move(builder, /*written=*/false);
}

void Spans::store(KernelBuilder& builder) const {
  if (std::ranges::any_of(spans_, &Span::is_written)) {
    builder.barrier();
    move(builder, /*written=*/true);
  }
}

void Spans::move(KernelBuilder& builder, bool written) const {
  const Expr thread = loops::thread_index();

  // All loads come first, so that they overlap.
  std::vector<std::pair<loops::Access, Value>> stores;
  for (int i = 0; i < std::ssize(spans_); ++i) {
    const Span& span = spans_[i];
    if (span.is_written != written) {
      continue;
    }
    const auto move = [&](const Expr& index, const Expr& end, int lanes) {
      const loops::Access global{span.buffer, span.start + index, less(index, end)};
      const loops::Access shared{first_buffer_ + i, index, less(index, end)};
      stores.emplace_back(written ? global : shared,
                          builder.load(written ? shared : global, lanes));
    };
    const Expr whole = span.length / span.lanes * span.lanes;
    for (int done = 0; done < span.capacity; done += builder.kernel().threads * span.lanes) {
      move(done + thread * span.lanes, whole, span.lanes);
    }
    move(whole + thread, span.length, 1);
  }
  for (const auto& [access, value] : stores) {
    builder.store(access, value);
  }
}

}  // namespace braze::schedule
