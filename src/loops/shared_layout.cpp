#include "loops/shared_layout.h"

#include <algorithm>
#include <climits>
#include <map>
#include <set>

#include "base/rounding.h"
#include "loops/walk.h"
#include "symbolic/polynomial.h"

namespace braze::loops {
namespace {

/// A stretch of the kernel's statements, numbered as they are written.
struct Span {
  int first = INT_MAX;
  int last = -1;

  void include(int position) {
    first = std::min(first, position);
    last = std::max(last, position);
  }
};

struct Lifetime {
  /// The loops around its allocation, outermost first. It is a new buffer in each iteration.
  std::vector<const Span*> loops;
  Span accesses;
  /// The accesses, and all of each loop that may carry its contents from one iteration to the next.
  Span live;
  /// Every access is sure to follow a barrier at this position or later...
  int opened = INT_MAX;
  /// ...and to be followed by one at this position or earlier.
  int closed = -1;
};

class Lifetimes {
 public:
  explicit Lifetimes(const Kernel& kernel) : kernel_(kernel) {
    for (const BufferId id : walk(kernel.body, -1)) {
      buffers_[id].closed = INT_MAX;
    }
  }

  const std::map<BufferId, Lifetime>& buffers() const { return buffers_; }

 private:
  /// `barrier` is the last that is sure to have run. Returns the buffers that have an access in the
  /// block with no barrier sure to follow it there.
  std::set<BufferId> walk(const Block& block, int barrier) {
    std::set<BufferId> open;
    for (const Statement& statement : block) {
      const int position = next_position_++;
      if (const Barrier* wait = as<Barrier>(statement); wait != nullptr && wait->threads == 0) {
        barrier = position;
        for (const BufferId id : open) {
          buffers_[id].closed = position;
        }
        open.clear();
      } else if (const Allocate* allocate = as<Allocate>(statement)) {
        if (kernel_.buffers[allocate->buffer].space == Space::shared) {
          buffers_[allocate->buffer].loops = loops_;
        }
      } else if (const Loop* loop = as<Loop>(statement)) {
        open.merge(walk_loop(*loop, position, barrier));
      } else {
        const auto touch = [&](BufferId id) {
          if (const auto found = buffers_.find(id); found != buffers_.end()) {
            found->second.accesses.include(position);
            found->second.live.include(position);
            found->second.opened = std::min(found->second.opened, barrier);
            open.insert(id);
          }
        };
        for_each<Role::read>(statement, touch);
        for_each<Role::write>(statement, touch);
        for_each<Role::block>(statement,
                              [&](const Block& inner) { open.merge(walk(inner, barrier)); });
      }
    }
    return open;
  }

  std::set<BufferId> walk_loop(const Loop& loop, int position, int barrier) {
    Span& span = loop_spans_[position];
    loops_.push_back(&span);
    std::set<BufferId> open = walk(loop.body, barrier);
    loops_.pop_back();
    span = {position, next_position_++};

    for (auto& [id, buffer] : buffers_) {
      if (buffer.loops.size() <= loops_.size() && buffer.accesses.last > position) {
        buffer.live.include(span.first);
        buffer.live.include(span.last);
      }
    }
    return open;
  }

  const Kernel& kernel_;
  std::map<BufferId, Lifetime> buffers_;
  std::map<int, Span> loop_spans_;
  std::vector<const Span*> loops_;
  int next_position_ = 0;
};

bool can_follow(const Lifetime& earlier, const Lifetime& later) {
  if (earlier.live.last >= later.live.first ||
      (earlier.closed > later.accesses.first && later.opened < earlier.accesses.last)) {
    return false;
  }

  // In a loop around both, the earlier one also follows the later.
  const auto parting = std::ranges::mismatch(earlier.loops, later.loops).in1;
  if (parting == earlier.loops.begin()) {
    return true;
  }
  const Span& loop = **std::prev(parting);
  return later.closed < loop.last || earlier.opened > loop.first;
}

/// A swizzle repeats every eight lines.
std::int64_t alignment_of(const Buffer& buffer) {
  return std::max<std::int64_t>(shared_alignment, buffer.tile ? 8 * buffer.tile->swizzle : 0);
}

std::int64_t end_of(const Buffer& buffer) {
  return buffer.offset + round_up(bytes_of(buffer), shared_alignment);
}

}  // namespace

std::int64_t bytes_of(const Buffer& buffer) {
  return buffer.extent.value() * static_cast<std::int64_t>(size_of(buffer.element));
}

std::array<Expr, 3> swizzle_parts(const Buffer& buffer, const Expr& index) {
  const auto multiples = [](const Expr& sum, std::int64_t unit) {
    Expr part = 0;
    for (const sym::Term& term : terms_of(sum)) {
      const Expr each = term.expr();
      part = part + (each.constant() ? each / unit * unit : each.divisor() % unit == 0 ? each : 0);
    }
    return part;
  };
  const auto line = static_cast<std::int64_t>(buffer.tile->swizzle / size_of(buffer.element));
  const Expr periods = multiples(index, 8 * line);
  const Expr lines = multiples(index - periods, line);
  return {periods, lines, index - periods - lines};
}

std::int64_t shared_memory_alignment(const Kernel& kernel) {
  std::int64_t alignment = shared_alignment;
  for (const Buffer& buffer : kernel.buffers) {
    alignment = std::max(alignment, alignment_of(buffer));
  }
  return alignment;
}

void lay_out_shared(Kernel& kernel) {
  const Lifetimes lifetimes(kernel);
  std::vector<std::pair<Buffer*, const Lifetime*>> order;
  for (const auto& [id, lifetime] : lifetimes.buffers()) {
    order.emplace_back(&kernel.buffers[id], &lifetime);
  }
  std::ranges::stable_sort(order, std::greater(),
                           [](const auto& entry) { return bytes_of(*entry.first); });

  // The largest first, each in the lowest gap that holds it.
  kernel.shared_bytes = 0;
  std::multimap<std::int64_t, std::pair<const Buffer*, const Lifetime*>> placed;
  for (const auto& [buffer, lifetime] : order) {
    buffer->offset = 0;
    for (const auto& [offset, other] : placed) {
      const bool can_share =
          can_follow(*lifetime, *other.second) || can_follow(*other.second, *lifetime);
      if (!can_share && offset < end_of(*buffer)) {
        buffer->offset =
            std::max(buffer->offset, round_up(end_of(*other.first), alignment_of(*buffer)));
      }
    }
    placed.emplace(buffer->offset, std::pair(buffer, lifetime));
    kernel.shared_bytes = std::max(kernel.shared_bytes, end_of(*buffer));
  }
}

}  // namespace braze::loops
