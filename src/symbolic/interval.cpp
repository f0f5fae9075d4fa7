#include "symbolic/interval.h"

#include <algorithm>
#include <initializer_list>

namespace braze::sym {
namespace {

/// Wide enough for any sum or product of two bounds.
__extension__ using Wide = __int128;

bool unbounded(std::int64_t bound) {
  return bound == no_lower_bound || bound == no_upper_bound;
}

std::int64_t saturate(Wide value) {
  return static_cast<std::int64_t>(std::clamp<Wide>(value, no_lower_bound, no_upper_bound));
}

std::int64_t multiply(std::int64_t a, std::int64_t b) {
  if (a != 0 && b != 0 && (unbounded(a) || unbounded(b))) {
    return (a < 0) != (b < 0) ? no_lower_bound : no_upper_bound;
  }
  return saturate(Wide{a} * b);
}

/// For a positive divisor.
std::int64_t divide(std::int64_t a, std::int64_t b) {
  return unbounded(a) ? a : floor_div(a, b);
}

Interval spanning(std::initializer_list<std::int64_t> values) {
  return {std::min(values), std::max(values)};
}

}  // namespace

Interval operator+(Interval a, Interval b) {
  const bool open_below = a.lower == no_lower_bound || b.lower == no_lower_bound;
  const bool open_above = a.upper == no_upper_bound || b.upper == no_upper_bound;
  return {open_below ? no_lower_bound : saturate(Wide{a.lower} + b.lower),
          open_above ? no_upper_bound : saturate(Wide{a.upper} + b.upper)};
}

Interval operator*(Interval a, Interval b) {
  return spanning({multiply(a.lower, b.lower), multiply(a.lower, b.upper),
                   multiply(a.upper, b.lower), multiply(a.upper, b.upper)});
}

Interval operator/(Interval a, Interval b) {
  if (b.lower < 0) {
    return hull(a, a * Interval{-1, -1});
  }
  if (b.upper <= 0) {
    return {0, 0};
  }

  const std::int64_t least = std::max<std::int64_t>(b.lower, 1);
  const Interval quotient = spanning({divide(a.lower, least), divide(a.lower, b.upper),
                                      divide(a.upper, least), divide(a.upper, b.upper)});
  return b.lower == 0 ? hull(quotient, {0, 0}) : quotient;
}

Interval operator%(Interval a, Interval b) {
  Interval remainder = {b.lower < 0 ? (b + Interval{1, 1}).lower : 0,
                        b.upper > 0 ? (b + Interval{-1, -1}).upper : 0};
  if (a.lower >= 0 && b.lower >= 0) {
    remainder.upper = std::min(remainder.upper, a.upper);
  }
  return b.contains(0) ? hull(remainder, a) : remainder;
}

Interval intersection(Interval a, Interval b) {
  return {std::max(a.lower, b.lower), std::min(a.upper, b.upper)};
}

Interval hull(Interval a, Interval b) {
  return {std::min(a.lower, b.lower), std::max(a.upper, b.upper)};
}

std::int64_t floor_div(std::int64_t a, std::int64_t b) {
  if (b == 0 || b == -1) {
    return saturate(Wide{a} * b);
  }
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

std::int64_t floor_mod(std::int64_t a, std::int64_t b) {
  if (b == 0 || b == -1) {
    return b == 0 ? a : 0;
  }
  const std::int64_t remainder = a % b;
  return remainder != 0 && (remainder < 0) != (b < 0) ? remainder + b : remainder;
}

}  // namespace braze::sym
