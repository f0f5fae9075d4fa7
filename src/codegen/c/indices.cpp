#include "codegen/c/indices.h"

#include "base/error.h"
#include "codegen/c/values.h"

namespace braze::codegen::c {
namespace {

using sym::Kind;

bool non_negative(const Expr& index) {
  return index.bounds().lower >= 0;
}

}  // namespace

const std::string& Indices::define(const Expr& symbol) {
  return names_[symbol] = format("k{}", count_++);
}

void Indices::note_extreme(const Expr& symbol, const Expr& value) {
  if (is_extreme(value)) {
    extremes_.insert(symbol);
  }
}

std::string Indices::text(const Expr& index) const {
  const std::span<const Expr> operands = index.operands();
  switch (index.kind()) {
    case Kind::constant:
      return index.value() >= 0 && index.value() <= INT32_MAX
                 ? std::to_string(index.value())
                 : literal(Scalar::from_integer(type_ == i32 ? u32 : u64, index.value()));
    case Kind::symbol:
      return names_.at(index);
    case Kind::sum:
      return sum(index);
    case Kind::product:
      return join(operands, " * ", [&](const Expr& factor) { return operand(factor); });
    case Kind::floor_div:
    case Kind::mod:
      return division(index);
    case Kind::min:
    case Kind::max:
      return extreme(index);
    case Kind::select:
      return format("({})(({}) ? {} : {})", type_name(), condition(operands[0]),
                    operand(operands[1]), operand(operands[2]));
    case Kind::equal:
    case Kind::not_equal:
    case Kind::less_equal:
    case Kind::all:
    case Kind::any:
      return format("({})({})", type_name(), condition(index));
    case Kind::function:
      fail_argument("only the host can compute {}", index);
  }
  unreachable();
}

std::string Indices::operand(const Expr& index) const {
  return index.operands().empty() ? text(index) : "(" + text(index) + ")";
}

std::string Indices::as_signed(const Expr& index) const {
  if (const auto value = index.constant()) {
    return *value >= 0 && *value <= INT32_MAX ? text(index)
           : *value < 0 && *value > INT32_MIN ? format("({})", *value)
                                              : literal(Scalar::from_integer(i64, *value));
  }
  return format("({}){}", type_, operand(index));
}

std::string Indices::exact(const Expr& index) const {
  return non_negative(index) && !index.constant() ? operand(index) : as_signed(index);
}

std::string Indices::as_value(const Expr& index) const {
  const bool is_plain = index.constant() || (non_negative(index) && !is_extreme(index));
  return is_plain || type_ != i32 ? exact(index) : format("wrap_i32({})", text(index));
}

std::string Indices::condition(const Expr& index) const {
  const std::span<const Expr> operands = index.operands();
  switch (index.kind()) {
    case Kind::equal:
      return compare(operands[0], "==", operands[1]);
    case Kind::not_equal:
      return compare(operands[0], "!=", operands[1]);
    case Kind::less_equal:
      return compare(operands[0], "<=", operands[1]);
    case Kind::all:
    case Kind::any:
      return join(operands, index.kind() == Kind::all ? " & " : " | ",
                  [&](const Expr& part) { return "(" + condition(part) + ")"; });
    default:
      return operand(index) + " != 0";
  }
}

std::string Indices::compare(const Expr& a, const char* relation, const Expr& b) const {
  return non_negative(a) && non_negative(b)
             ? format("{} {} {}", exact(a), relation, exact(b))
             : format("{} {} {}", as_signed(a), relation, as_signed(b));
}

std::string Indices::address(const std::string& pointer, const Expr& index) const {
  // What is left of a valid index after a positive constant still fits the signed type, as it does
  // after a negative one that is within the margin that schedules leave.
  constexpr std::int64_t least_offset = -(1 << 23);
  if (index.kind() == Kind::sum && index.value() != 0 && index.value() >= least_offset) {
    return format("{} + {} + {}", pointer, exact(index - index.value()), index.value());
  }
  return index == 0 ? pointer : format("{} + {}", pointer, exact(index));
}

std::string Indices::sum(const Expr& index) const {
  std::string terms;
  const auto add = [&](std::int64_t coefficient, const std::string& factor) {
    const bool subtracts = coefficient < 0 && coefficient != INT64_MIN;
    const std::int64_t magnitude = subtracts ? -coefficient : coefficient;
    terms += terms.empty() ? (subtracts ? "0 - " : "") : (subtracts ? " - " : " + ");
    terms += factor.empty()   ? text(magnitude)
             : magnitude == 1 ? factor
                              : text(magnitude) + " * " + factor;
  };

  for (std::size_t i = 0; i < index.operands().size(); ++i) {
    const Expr& term = index.operands()[i];
    add(index.coefficients()[i], term.kind() == Kind::product ? text(term) : operand(term));
  }
  if (index.value() != 0) {
    add(index.value(), "");
  }
  return terms;
}

bool Indices::is_extreme(const Expr& index) const {
  return index.kind() == Kind::min || index.kind() == Kind::max || extremes_.contains(index);
}

std::string Indices::extreme(const Expr& index) const {
  const Expr& a = index.operands()[0];
  const Expr& b = index.operands()[1];
  const char* const relation = index.kind() == Kind::min ? "<" : ">";
  if (type_ == i32 && (is_extreme(a) || is_extreme(b))) {
    return format("(u32)(wrap_i32({0}) {1} wrap_i32({2}) ? wrap_i32({0}) : wrap_i32({2}))", text(a),
                  relation, text(b));
  }
  return format("{} ? {} : {}", compare(a, relation, b), operand(a), operand(b));
}

std::string Indices::division(const Expr& index) const {
  const Expr& a = index.operands()[0];
  const Expr& b = index.operands()[1];
  const bool remainder = index.kind() == Kind::mod;

  if (!non_negative(a) || !non_negative(b)) {
    const std::string quotient =
        format("({})floor_div_{}({}, {})", type_name(), type_, as_signed(a), as_signed(b));
    return remainder ? format("{} - {} * {}", operand(a), quotient, operand(b)) : quotient;
  }

  const std::string result = format("{} {} {}", operand(a), remainder ? '%' : '/', exact(b));
  return b.bounds().lower > 0
             ? result
             : format("{} == 0 ? {} : {}", operand(b), remainder ? operand(a) : "0", result);
}

}  // namespace braze::codegen::c
