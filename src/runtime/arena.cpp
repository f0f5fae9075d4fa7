#include "runtime/arena.h"

#include <algorithm>

#include "base/error.h"
#include "base/rounding.h"

namespace braze::runtime {

std::size_t Arena::take(std::size_t bytes) {
  const std::size_t width = round_up(std::max<std::size_t>(bytes, 1), alignment);

  std::size_t begin = 0;
  auto next = live_.begin();
  for (; next != live_.end() && next->begin - begin < width; ++next) {
    begin = next->end;
  }
  if (begin + width < begin) {
    fail_argument("the call's temporaries have more bytes than can be counted");
  }

  live_.insert(next, {begin, begin + width});
  size_ = std::max(size_, begin + width);
  return begin;
}

void Arena::release(std::size_t offset) {
  live_.erase(std::ranges::lower_bound(live_, offset, {}, &Block::begin));
}

}  // namespace braze::runtime
