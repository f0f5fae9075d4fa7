#include "schedule/matmul/cpu/registers.h"

#include "base/dtype.h"

namespace braze::schedule::cpu::matmul {

RegisterTile::RegisterTile(loops::KernelBuilder& builder, DType type, const TileShape& shape,
                           int rows)
    : builder_(builder),
      type_(type),
      shape_(shape),
      rows_(rows),
      buffer_(builder.allocate("tile", loops::Space::local, type, rows * shape.width())) {
  const Value zero = builder.literal(Scalar::from_integer(type, 0), shape.lanes);
  for_each([&](int row, int vector) { set(row, vector, zero); });
}

void RegisterTile::for_each(const std::function<void(int, int)>& body) const {
  for (int row = 0; row < rows_; ++row) {
    for (int vector = 0; vector < shape_.vectors; ++vector) {
      body(row, vector);
    }
  }
}

void RegisterTile::add(const std::function<Value(int)>& a, std::span<const Value> b) const {
  const bool is_dot = b[0].type.lanes > shape_.lanes;
  for (int row = 0; row < rows_; ++row) {
    const Value own = is_dot ? a(row) : builder_.widen(a(row), shape_.lanes);
    for (int vector = 0; vector < shape_.vectors; ++vector) {
      const Value sum = get(row, vector);
      set(row, vector,
          is_dot ? builder_.dot(sum, own, b[vector])
          : is_float(type_)
              ? builder_.apply(ScalarOp::fma, {own, b[vector], sum})
              : builder_.apply(ScalarOp::add,
                               {sum, builder_.apply(ScalarOp::mul, {own, b[vector]})}));
    }
  }
}

}  // namespace braze::schedule::cpu::matmul
