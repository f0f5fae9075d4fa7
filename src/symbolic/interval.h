// Closed ranges of integers. The extremes of int64 stand for "no bound", and arithmetic saturates.
#pragma once

#include <cstdint>

namespace braze::sym {

inline constexpr std::int64_t no_lower_bound = INT64_MIN;
inline constexpr std::int64_t no_upper_bound = INT64_MAX;

struct Interval {
  std::int64_t lower = no_lower_bound;
  std::int64_t upper = no_upper_bound;

  bool contains(std::int64_t value) const { return lower <= value && value <= upper; }
  bool operator==(const Interval&) const = default;
};

inline constexpr Interval non_negative = {0, no_upper_bound};

Interval operator+(Interval a, Interval b);
Interval operator*(Interval a, Interval b);
Interval operator/(Interval a, Interval b);
Interval operator%(Interval a, Interval b);
Interval intersection(Interval a, Interval b);
Interval hull(Interval a, Interval b);

/// Division and remainder of numbers, as expressions define them.
std::int64_t floor_div(std::int64_t a, std::int64_t b);
std::int64_t floor_mod(std::int64_t a, std::int64_t b);

}  // namespace braze::sym
