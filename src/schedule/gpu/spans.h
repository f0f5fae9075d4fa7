// Threads whose own accesses would each touch part of a sector work in shared memory instead, and
// their block moves the whole span between that and global memory, as neighbouring vectors.
#pragma once

#include "schedule/lower/site.h"

namespace braze::schedule {

/// Elements of a global buffer, from an aligned `start` on.
struct Span {
  int buffer;
  bool is_written;
  Expr start;
  Expr length;
  /// The greatest length, and the lanes of the vectors that move it.
  int capacity;
  int lanes;
};

class Spans {
 public:
  explicit Spans(const Formula& formula) : first_buffer_(std::ssize(formula.buffers)) {}

  /// Makes the Read or the Write use the span's copy, which all that use one buffer share.
  template <typename Access>
  void redirect(Access& access, const Span& span) {
    access.buffer = copy_of(span);
    access.offset = access.offset - span.start;
  }

  /// Allocates the copies, which must be the kernel's first buffers of its own, and fills those
  /// that are read. A barrier must follow.
  void load(KernelBuilder& builder) const;
  /// Waits for the block, and stores those that are written.
  void store(KernelBuilder& builder) const;

 private:
  int copy_of(const Span& span);
  void move(KernelBuilder& builder, bool written) const;

  int first_buffer_;
  std::vector<Span> spans_;
};

}  // namespace braze::schedule
