#include "base/log.h"

#include <cstdio>
#include <filesystem>

#include "base/file.h"
#include "base/format.h"
#include "braze/options.h"

namespace braze {

void log_line(std::string_view line) {
  if (const Options settings = options(); settings.log_to) {
    settings.log_to(line);
  } else if (settings.log) {
    std::fputs(braze::format("braze: {}\n", line).c_str(), stderr);
  }
}

bool dumping() {
  return !options().dump.empty();
}

void dump(const std::string& name, std::string_view text) {
  const std::filesystem::path folder = options().dump;
  if (folder.empty()) {
    return;
  }

  // If the folder cannot be made, the write says so.
  std::error_code ignored;
  std::filesystem::create_directories(folder, ignored);
  write_file(folder / name, text);
}

void dump_stage(std::string_view stem, std::string_view extension, std::string_view text) {
  const auto tag = static_cast<std::uint32_t>(std::hash<std::string_view>()(text));
  dump(braze::format("{}-{:08x}.{}", stem, tag, extension), text);
}

}  // namespace braze
