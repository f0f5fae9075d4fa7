#include "base/scalar_op.h"

#include "base/error.h"

namespace braze {

std::string to_string(ScalarOp op) {
  return std::string(info(op).name);
}

std::optional<ScalarOp> parse_scalar_op(std::string_view name) {
  for (const ScalarOpInfo& row : scalar_ops) {
    if (row.name == name) {
      return row.op;
    }
  }
  return std::nullopt;
}

bool accepts(ScalarOp op, DType type) {
  if (is_fp8(type)) {
    return converts(op) || op == ScalarOp::select;
  }
  if (op == ScalarOp::bitcast) {
    return type != boolean;
  }
  switch (info(op).rule) {
    case TypeRule::number:
      return type != boolean;
    case TypeRule::floating:
      return is_float(type);
    case TypeRule::integer:
      return is_integer(type);
    case TypeRule::bits:
      return !is_float(type);
    case TypeRule::any:
    case TypeRule::comparison:
    case TypeRule::selection:
    case TypeRule::conversion:
      return true;
  }
  unreachable();
}

bool only_chooses(ScalarOp op) {
  using enum ScalarOp;
  return op == neg || op == abs || op == max || op == min || op == select;
}

Scalar identity_of(ScalarOp op, DType type) {
  if (op == ScalarOp::add || op == ScalarOp::mul) {
    return Scalar::from_integer(type, op == ScalarOp::mul ? 1 : 0);
  }
  if (op == ScalarOp::max || op == ScalarOp::min) {
    return op == ScalarOp::max ? Scalar::lowest(type) : Scalar::highest(type);
  }
  fail_internal("{} does not reduce", op);
}

}  // namespace braze
