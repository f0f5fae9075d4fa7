#include "symbolic/node.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/small_buffer.h"
#include "symbolic/functions.h"

namespace braze::sym {
namespace {

Fingerprint fingerprint_of(const void* bytes, std::size_t size, Kind kind) {
  const XXH128_hash_t hash = XXH3_128bits_withSeed(bytes, size, static_cast<std::uint64_t>(kind));
  return {hash.low64, hash.high64};
}

/// A divisor of the product, which is all that its callers need when the product overflows.
std::int64_t multiply_divisors(std::int64_t a, std::int64_t b) {
  std::int64_t product = 0;
  return common_divisor(__builtin_mul_overflow(a, b, &product) ? a : product, 0);
}

}  // namespace

Expr::Expr(std::shared_ptr<const Node> node)
    : node_(std::move(node)), word_(static_cast<std::int64_t>(node_->fingerprint[0])) {}

Kind Expr::kind() const {
  return node_ ? node_->kind : Kind::constant;
}

std::int64_t Expr::value() const {
  return node_ ? node_->value : word_;
}

const std::string& Expr::name() const {
  if (kind() != Kind::symbol) {
    fail_internal("{} is not a symbol", *this);
  }
  return node_->name;
}

std::span<const Expr> Expr::operands() const {
  return node_ ? std::span(node_->operands) : std::span<const Expr>();
}

std::span<const std::int64_t> Expr::coefficients() const {
  return node_ ? std::span(node_->coefficients) : std::span<const std::int64_t>();
}

Interval Expr::bounds() const {
  return node_ ? node_->bounds : Interval{word_, word_};
}

std::int64_t Expr::divisor() const {
  return node_ ? node_->divisor : common_divisor(word_, 0);
}

Fingerprint Expr::fingerprint() const {
  return node_ ? node_->fingerprint : Fingerprint{static_cast<std::uint64_t>(word_), 0};
}

Expr symbol(std::string name, Interval range, std::int64_t divisor) {
  if (range.lower > range.upper || divisor < 1) {
    fail_argument("no size '{}' can be from {} to {} and a multiple of {}", name, range.lower,
                  range.upper, divisor);
  }
  const Fingerprint fingerprint = fingerprint_of(name.data(), name.size(), Kind::symbol);
  return Expr(std::make_shared<Node>(Node{.kind = Kind::symbol,
                                          .name = std::move(name),
                                          .bounds = range,
                                          .divisor = divisor,
                                          .fingerprint = fingerprint}));
}

Expr make_node(Kind kind, std::vector<Expr> operands, std::vector<std::int64_t> coefficients,
               std::int64_t value) {
  SmallBuffer<std::uint64_t, 32> room(coefficients.size() + 1 + 2 * operands.size());
  const std::span words = room.span();
  auto next = std::ranges::copy(coefficients, words.begin()).out;
  *next++ = value;
  for (const Expr& operand : operands) {
    next = std::ranges::copy(operand.fingerprint(), next).out;
  }

  const auto node = std::make_shared<Node>(
      Node{.kind = kind,
           .value = value,
           .operands = std::move(operands),
           .coefficients = std::move(coefficients),
           .fingerprint = fingerprint_of(words.data(), words.size_bytes(), kind)});
  Expr expr(node);
  node->bounds = derive_bounds(expr, &Expr::bounds);
  node->divisor = derive_divisor(expr, &Expr::divisor);
  return expr;
}

bool precedes(const Expr& a, const Expr& b) {
  if (a.kind() != b.kind()) {
    return a.kind() < b.kind();
  }
  if (a.kind() == Kind::constant) {
    return a.value() < b.value();
  }
  return a.kind() == Kind::symbol ? a.name() < b.name() : a.fingerprint() < b.fingerprint();
}

Interval derive_bounds(const Expr& expr, const std::function<Interval(const Expr&)>& of_operand) {
  const auto of = [&](std::size_t i) { return of_operand(expr.operands()[i]); };
  switch (expr.kind()) {
    case Kind::constant:
    case Kind::symbol:
      return expr.bounds();
    case Kind::sum: {
      Interval total = {expr.value(), expr.value()};
      for (std::size_t i = 0; i < expr.operands().size(); ++i) {
        total = total + of(i) * Interval{expr.coefficients()[i], expr.coefficients()[i]};
      }
      return total;
    }
    case Kind::product: {
      Interval total = {1, 1};
      for (const Expr& factor : expr.operands()) {
        total = total * of_operand(factor);
      }
      return total;
    }
    case Kind::floor_div:
      return of(0) / of(1);
    case Kind::mod:
      return of(0) % of(1);
    case Kind::min:
      return {std::min(of(0).lower, of(1).lower), std::min(of(0).upper, of(1).upper)};
    case Kind::max:
      return {std::max(of(0).lower, of(1).lower), std::max(of(0).upper, of(1).upper)};
    case Kind::select:
      return hull(of(1), of(2));
    case Kind::equal:
    case Kind::not_equal:
    case Kind::less_equal:
    case Kind::all:
    case Kind::any:
      return {0, 1};
    case Kind::function: {
      using Result = Function::Result;
      const Result result = functions()[expr.value()].result;
      const bool has_no_sign = result == Result::keeps_sign
                                   ? of(0).lower >= 0 && of(expr.operands().size() - 1).lower >= 0
                                   : result == Result::non_negative;
      return result == Result::condition ? Interval{0, 1} : has_no_sign ? non_negative : Interval();
    }
  }
  unreachable();
}

std::int64_t derive_divisor(const Expr& expr,
                            const std::function<std::int64_t(const Expr&)>& of_operand) {
  const auto of = [&](std::size_t i) { return of_operand(expr.operands()[i]); };
  switch (expr.kind()) {
    case Kind::constant:
    case Kind::symbol:
      return expr.divisor();
    case Kind::sum: {
      std::int64_t common = expr.value();
      for (std::size_t i = 0; i < expr.operands().size(); ++i) {
        common = common_divisor(common, multiply_divisors(expr.coefficients()[i], of(i)));
      }
      return common;
    }
    case Kind::product: {
      std::int64_t total = 1;
      for (const Expr& factor : expr.operands()) {
        total = multiply_divisors(total, of_operand(factor));
      }
      return total;
    }
    case Kind::floor_div: {
      const std::int64_t by = expr.operands()[1].constant().value_or(0);
      return by > 0 && of(0) % by == 0 ? of(0) / by : 1;
    }
    case Kind::mod:
    case Kind::min:
    case Kind::max:
      return common_divisor(of(0), of(1));
    case Kind::select:
      return common_divisor(of(1), of(2));
    case Kind::equal:
    case Kind::not_equal:
    case Kind::less_equal:
    case Kind::all:
    case Kind::any:
    case Kind::function:
      return 1;
  }
  unreachable();
}

void fail_overflow(std::int64_t a, char operation, std::int64_t b) {
  fail_argument("a size overflows 64 bits: {} {} {}", a, operation, b);
}

std::int64_t common_divisor(std::int64_t a, std::int64_t b) {
  return std::gcd(a == INT64_MIN ? a / 2 : a, b == INT64_MIN ? b / 2 : b);
}

}  // namespace braze::sym
