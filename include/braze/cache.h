// The disk cache of compiled kernels and tuning results, which the options place and size.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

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

/// Every entry in the folder, as bytes that an application can ship.
std::string export_cache();
void export_cache_file(const std::string& path);

/// Keeps exported entries in memory, where they serve whenever the folder, if there is one, lacks
/// them. Those made for another device or driver are never used, so their kernels are compiled from
/// source. Returns how many there were. They hold machine code: import only what you would run.
std::uint64_t import_cache(std::string_view exported);
std::uint64_t import_cache_file(const std::string& path);

}  // namespace braze
