// What the fuzzers share. libFuzzer calls the functions that are declared extern "C".
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <random>
#include <string>
#include <string_view>

#include "braze/error.h"

extern "C" {
int LLVMFuzzerTestOneInput(const char* data, std::size_t size);
std::size_t LLVMFuzzerCustomMutator(char* data, std::size_t size, std::size_t room, unsigned seed);
std::size_t LLVMFuzzerMutate(char* data, std::size_t size, std::size_t room);
}

namespace braze::fuzz {

/// Bad input may cause an Error that blames it. Any other exception ends the fuzzer with a finding.
template <typename Read>
int may_refuse(Read read) {
  try {
    read();
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::internal) {
      throw;
    }
  }
  return 0;
}

/// The choices of a mutator that knows its format, and so gets further than one that flips bytes.
class Dice {
 public:
  explicit Dice(unsigned seed) : engine_(seed) {}

  std::size_t below(std::size_t limit) { return engine_() % limit; }
  bool one_in(std::size_t odds) { return below(odds) == 0; }

  /// Mostly a small one, as axes and sizes are, and else one near the end of some range.
  std::int64_t number() {
    constexpr std::array<std::int64_t, 6> edges = {
        1 << 16, INT32_MAX, std::int64_t{1} << 32, INT64_MAX / 2, INT64_MAX - 1, INT64_MIN + 1};
    const auto near = [&](int reach) { return static_cast<int>(below(2 * reach + 1)) - reach; };
    return one_in(3) ? edges[below(edges.size())] + near(1) : near(4) + 2;
  }

 private:
  std::mt19937 engine_;
};

/// Puts a mutant in its original's place, or has libFuzzer make one if it does not fit.
inline std::size_t deliver(std::string_view mutant, char* data, std::size_t size,
                           std::size_t room) {
  if (mutant.empty() || mutant.size() > room) {
    return LLVMFuzzerMutate(data, size, room);
  }
  std::ranges::copy(mutant, data);
  return mutant.size();
}

}  // namespace braze::fuzz
