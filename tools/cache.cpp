#include "braze/cache.h"

#include <fmt/core.h>

#include "braze/options.h"
#include "command.h"
#include "json.h"

namespace braze::tools {
namespace {

double mebibytes(std::uint64_t bytes) {
  return static_cast<double>(bytes) / (1 << 20);
}

void print_json(const CacheUsage& usage) {
  const nlohmann::ordered_json json = {{"folder", usage.folder},
                                       {"entries", usage.entries},
                                       {"bytes", usage.bytes},
                                       {"limit_bytes", options().cache_size}};
  fmt::print("{}", json_text(json));
}

void print_usage(const CacheUsage& usage) {
  const std::uint64_t limit = options().cache_size;
  fmt::print("folder   {}\n", usage.folder.empty() ? "none: set BRAZE_CACHE_DIR" : usage.folder);
  fmt::print("entries  {}\n", usage.entries);
  fmt::print("size     {:.1f} MiB\n", mebibytes(usage.bytes));
  fmt::print("limit    {:.1f} MiB{}\n", mebibytes(limit), limit == 0 ? ": the cache is off" : "");
}

void print_removed(const CacheUsage& removed) {
  fmt::print("removed {} entries, {:.1f} MiB\n", removed.entries, mebibytes(removed.bytes));
}

}  // namespace

void add_cache(Command& braze) {
  Command command = braze.subcommand("cache", "Show or empty the disk cache of compiled kernels");
  command.footer("BRAZE_CACHE_DIR places the cache, and BRAZE_CACHE_SIZE limits it (0 is off).");
  bool& json = command.keep<bool>();

  Command info = command.subcommand("info", "Show where the cache is and what it holds");
  info.json_flag(json);
  info.action([&json] { (json ? print_json : print_usage)(cache_usage()); });

  Command clear = command.subcommand("clear", "Remove every entry");
  clear.json_flag(json);
  clear.action([&json] { (json ? print_json : print_removed)(clear_cache()); });
}

}  // namespace braze::tools
