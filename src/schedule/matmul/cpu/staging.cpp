#include "base/dtype.h"
#include "schedule/matmul/cpu/rows.h"

namespace braze::schedule::cpu::matmul {

Staging::Staging(const Gemm& gemm, const Blocking& blocking, Signature& signature, DType type,
                 const Expr& planes, const Expr& elements)
    : type_(type), lanes_(gemm.vector_bytes / static_cast<int>(size_of(type))) {
  // With an odd number of cache lines, the planes start in different sets.
  const int line = line_bytes / static_cast<int>(size_of(type));
  const Expr plane = (ceil_div(elements, 2 * line) * 2 + 1) * line;
  buffer_ = signature.scratch(type, blocking.blocks * planes * plane);
  plane_ = signature.size(plane);
  slot_ = signature.size(planes * plane);
}

void Staging::copy(KernelBuilder& builder, const Expr& to, loops::BufferId source, const Expr& from,
                   const Expr& count) const {
  const auto move = [&](const Expr& at, const std::optional<Expr>& rest) {
    builder.store({buffer_, to + at},
                  builder.cast(builder.load({source, from + at, 1, rest}, lanes_), type_));
  };
  const Expr whole = at_least(builder, 0, count / lanes_ * lanes_);
  builder.loop(0, whole, lanes_, [&](const Expr& at) { move(at, std::nullopt); });
  builder.when(negation(divisible(count, lanes_)), [&] { move(whole, count - whole); });
}

void Staging::clear(KernelBuilder& builder, const Expr& to, const Expr& count) const {
  builder.loop(0, count, lanes_, [&](const Expr& at) {
    builder.store({buffer_, to + at}, builder.literal(Scalar::from_integer(type_, 0), lanes_));
  });
}

}  // namespace braze::schedule::cpu::matmul
