#pragma once

#include <string>
#include <string_view>

namespace braze::jit {

/// A 128-bit hash of a sequence of strings. Where one string ends and the next starts matters.
class Digest {
 public:
  static constexpr std::size_t hex_length = 32;

  Digest& add(std::string_view text);

  std::string hex() const;

 private:
  /// The hash of each string.
  std::string parts_;
};

}  // namespace braze::jit
