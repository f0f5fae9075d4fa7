#include "jit/digest.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/format.h"

namespace braze::jit {
namespace {

std::string hash(std::string_view text) {
  const XXH128_hash_t value = XXH3_128bits(text.data(), text.size());
  return braze::format("{:016x}{:016x}", value.high64, value.low64);
}

}  // namespace

Digest& Digest::add(std::string_view text) {
  parts_ += hash(text);
  return *this;
}

std::string Digest::hex() const {
  return hash(parts_);
}

}  // namespace braze::jit
