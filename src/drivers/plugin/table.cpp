#include "drivers/plugin/table.h"

#include <algorithm>
#include <array>
#include <bit>
#include <filesystem>

#include "base/error.h"
#include "base/shared_library.h"

namespace braze::plugin {
namespace {

/// The schedules count on a block of one such warp, even where there are no shuffles.
constexpr int fewest_block_threads = 32;

/// Whether each '$' is followed by the number of one of the operands.
bool is_pattern(std::string_view text, int operands) {
  for (std::size_t at = text.find('$'); at != text.npos; at = text.find('$', at + 1)) {
    if (at + 1 == text.size() || text[at + 1] < '0' || text[at + 1] >= '0' + operands) {
      return false;
    }
  }
  return true;
}

}  // namespace

Table::Table(const std::string& path) : braze_plugin{}, file_(path) {
  // A bare name would make the system search its own folders instead of the current one.
  const SharedLibrary library("the plug-in " + path, {std::filesystem::current_path() / path});
  const auto entry =
      reinterpret_cast<decltype(&braze_plugin_entry)>(library.find("braze_plugin_entry"));
  if (entry == nullptr) {
    refuse("it does not export braze_plugin_entry");
  }
  const braze_plugin* const given = entry(BRAZE_PLUGIN_VERSION);
  if (given == nullptr) {
    refuse(braze::format("it has no table for version {}", BRAZE_PLUGIN_VERSION));
  }
  if (given->version != BRAZE_PLUGIN_VERSION) {
    refuse(braze::format("its table is of version {}, but Braze takes version {}", given->version,
                         BRAZE_PLUGIN_VERSION));
  }
  static_cast<braze_plugin&>(*this) = *given;

  const std::string word = text_of(name);
  if (word.empty() ||
      word.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") != word.npos) {
    refuse("its name '" + word + "' is not a word of lower-case letters, digits and '_'");
  }

#define BRAZE_SLOT(slot) std::pair(#slot, (slot) != nullptr)
  for (const auto& [slot, filled] :
       {BRAZE_SLOT(last_error),    BRAZE_SLOT(count_devices),  BRAZE_SLOT(open),
        BRAZE_SLOT(allocate),      BRAZE_SLOT(free),           BRAZE_SLOT(compile),
        BRAZE_SLOT(load),          BRAZE_SLOT(unload),         BRAZE_SLOT(find_kernel),
        BRAZE_SLOT(create_stream), BRAZE_SLOT(destroy_stream), BRAZE_SLOT(launch),
        BRAZE_SLOT(upload),        BRAZE_SLOT(download),       BRAZE_SLOT(copy),
        BRAZE_SLOT(zero),          BRAZE_SLOT(synchronize),    BRAZE_SLOT(record),
        BRAZE_SLOT(destroy_event), BRAZE_SLOT(wait_for_event), BRAZE_SLOT(seconds_between)}) {
    if (!filled) {
      refuse(braze::format("its table lacks the function {}", slot));
    }
  }
#undef BRAZE_SLOT
}

void Table::refuse(const std::string& cause) const {
  fail(ErrorKind::unavailable, "the plug-in {} is refused: {}", file_, cause);
}

void Table::check(braze_status status, std::string_view action) const {
  if (status == BRAZE_OK) {
    return;
  }
  // The statuses are the kinds in order, after BRAZE_OK.
  const bool known = status > BRAZE_OK && status <= BRAZE_INTERNAL_ERROR;
  fail(known ? static_cast<ErrorKind>(status - 1) : ErrorKind::device, "{}: cannot {}: {}", name,
       action, text_of(last_error()));
}

device::Syntax Table::syntax(const braze_device_info& info) const {
  if (info.syntax == nullptr) {
    refuse("its dialect is BRAZE_DIALECT_DESCRIBED, but it gives no syntax");
  }
  const auto pattern = [&](const char* field, const char* given, int operands, bool needed) {
    std::string text = text_of(given);
    if (needed && text.empty()) {
      refuse(braze::format("its syntax lacks {}", field));
    }
    if (!is_pattern(text, operands)) {
      refuse(braze::format("in its syntax, {} has a '$' that stands for nothing", field));
    }
    return text;
  };

  const braze_syntax& given = *info.syntax;
  return {.prelude = text_of(given.prelude),
          .function_qualifiers = text_of(given.function_qualifiers),
          .entry_point = pattern("entry_point", given.entry_point, 1, true),
          .parameters = text_of(given.parameters),
          .unpack = pattern("unpack", given.unpack, 3, !text_of(given.parameters).empty()),
          .global_qualifier = text_of(given.global_qualifier),
          .shared_qualifier = text_of(given.shared_qualifier),
          .restrict_qualifier = text_of(given.restrict_qualifier),
          .shared_memory = pattern("shared_memory", given.shared_memory, 1, true),
          .thread = pattern("thread", given.thread, 0, true),
          .block = pattern("block", given.block, 0, true),
          .blocks = pattern("blocks", given.blocks, 0, true),
          .barrier = pattern("barrier", given.barrier, 0, true),
          .shuffle = pattern("shuffle", given.shuffle, 2, info.warp_size > 1)};
}

device::Target Table::target(const braze_device_info& info) const {
  using enum device::Dialect;
  constexpr std::array dialects = {described, opencl, hip, sycl};
  const auto require = [&](const char* field, std::int64_t value, std::int64_t least,
                           std::int64_t most = INT64_MAX) {
    if (value < least || value > most) {
      refuse(braze::format("its {} is {}, but must be at {} {}", field, value,
                           value < least ? "least" : "most", value < least ? least : most));
    }
  };
  require("dialect", info.dialect, 0, dialects.size() - 1);
  require("compute_units", info.compute_units, 1);
  require("max_block_threads", info.max_block_threads, fewest_block_threads);
  require("max_unit_threads", info.max_unit_threads, info.max_block_threads);
  require("warp_size", info.warp_size, 1,
          dialects[info.dialect] == opencl || dialects[info.dialect] == sycl
              ? 1
              : info.max_block_threads);
  require("max_grid", std::ranges::min(info.max_grid), 1);
  require("shared_bytes", info.shared_bytes, 0);
  require("cache_bytes", info.cache_bytes, 0);
  if (!std::has_single_bit<unsigned>(info.warp_size)) {
    refuse(braze::format("its warp_size is {}, but must be a power of two", info.warp_size));
  }

  const int threads = info.max_block_threads;
  return {.name = info.architecture != nullptr ? info.architecture : name,
          .dialect = dialects[info.dialect],
          .compute_units = info.compute_units,
          .max_unit_threads = info.max_unit_threads,
          .max_unit_blocks = info.max_unit_threads / fewest_block_threads,
          .max_block_threads = threads,
          .max_block = {threads, threads, threads},
          .max_grid = std::to_array(info.max_grid),
          .warp_size = info.warp_size,
          .block_shared_bytes = info.shared_bytes,
          .unit_shared_bytes = info.shared_bytes,
          .cache_bytes = info.cache_bytes,
          .has_f64 = info.has_f64 != 0,
          .syntax = dialects[info.dialect] == described ? syntax(info) : device::Syntax()};
}

}  // namespace braze::plugin
