// The disk cache of compiled kernels and tuning results, which the options place and size.
#pragma once

#include <cstdint>
#include <string>

namespace braze {

struct CacheUsage {
  /// Where this user's entries are; empty if there is no cache folder.
  std::string folder;
  std::uint64_t entries = 0;
  std::uint64_t bytes = 0;
};

CacheUsage cache_usage();

/// Removes every entry and returns what it removed. Other processes may be using the cache.
CacheUsage clear_cache();

}  // namespace braze
