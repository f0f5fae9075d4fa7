#include "braze/cache.h"

#include "jit/disk_cache.h"

namespace braze {

CacheUsage cache_usage() {
  const auto cache = jit::DiskCache::current();
  const auto [entries, bytes] = cache->usage();
  return {cache->folder(), entries, bytes};
}

CacheUsage clear_cache() {
  const auto cache = jit::DiskCache::current();
  const auto [entries, bytes] = cache->clear();
  return {cache->folder(), entries, bytes};
}

}  // namespace braze
