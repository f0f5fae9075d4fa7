#include "braze/cache.h"

#include "base/file.h"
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

std::string export_cache() {
  return jit::DiskCache::current()->exported();
}

void export_cache_file(const std::string& path) {
  write_file(path, export_cache());
}

std::uint64_t import_cache(std::string_view exported) {
  return jit::DiskCache::import(exported);
}

std::uint64_t import_cache_file(const std::string& path) {
  return import_cache(map_file(path).bytes);
}

}  // namespace braze
