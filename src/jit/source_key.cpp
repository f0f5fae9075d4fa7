#include "jit/source_key.h"

#include <filesystem>
#include <fstream>
#include <initializer_list>
#include <set>
#include <sstream>
#include <vector>

#include "base/format.h"
#include "jit/digest.h"

namespace braze::jit {
namespace {

namespace fs = std::filesystem;

constexpr auto npos = std::string_view::npos;

/// The values of an option that may be written "-Ix", "-I=x", "-I x", or as two options.
std::vector<std::string> values_of(const std::vector<std::string>& options,
                                   std::initializer_list<std::string_view> spellings) {
  std::vector<std::string> values;
  for (std::size_t index = 0; index < options.size(); ++index) {
    for (const std::string_view spelling : spellings) {
      if (!options[index].starts_with(spelling)) {
        continue;
      }
      const std::size_t start = options[index].find_first_not_of("= ", spelling.size());
      if (start != npos) {
        values.push_back(options[index].substr(start));
      } else if (index + 1 < options.size()) {
        values.push_back(options[index + 1]);
      }
    }
  }
  return values;
}

/// Whether the word at `position` follows "#" at the start of a line, or a comment's end.
bool is_directive(std::string_view text, std::size_t position) {
  std::string_view before = text.substr(0, position);
  const auto skip_blanks = [&] { before = before.substr(0, before.find_last_not_of(" \t") + 1); };

  skip_blanks();
  if (!before.ends_with('#')) {
    return false;
  }
  before.remove_suffix(1);
  skip_blanks();
  return before.empty() || before.ends_with('\n') || before.ends_with('\r') ||
         before.ends_with("*/") || before == "\xEF\xBB\xBF";
}

/// The file name in quotes or angle brackets that comes next.
std::optional<std::string_view> next_file_name(std::string_view text) {
  const std::size_t open = text.find_first_not_of(" \t(");
  if (open == npos || (text[open] != '"' && text[open] != '<')) {
    return std::nullopt;
  }
  text.remove_prefix(open + 1);
  return text.substr(0, text.find_first_of("\">\n"));
}

class IncludeWalk {
 public:
  IncludeWalk(Digest& digest, std::vector<std::string> folders)
      : digest_(digest), folders_(std::move(folders)) {}

  bool complete() const { return complete_; }

  void scan(std::string_view text, const fs::path& file) {
    constexpr std::string_view word = "include";
    for (std::size_t at = text.find(word); at != npos; at = text.find(word, at + 1)) {
      const bool directive = is_directive(text, at);
      if (!directive && !text.substr(0, at).ends_with("__has_")) {
        continue;
      }

      std::string_view rest = text.substr(at + word.size());
      rest.remove_prefix(rest.starts_with("_next") ? 5 : 0);
      if (const auto name = next_file_name(rest)) {
        follow(*name, file.parent_path());
      } else if (directive) {
        complete_ = false;
      }
    }
  }

  /// Takes in every file that the name could mean, whichever the compiler would choose.
  void follow(std::string_view name, const fs::path& own_folder) {
    take_in(own_folder / name);
    for (const std::string& folder : folders_) {
      take_in(fs::path(folder) / name);
    }
  }

 private:
  void take_in(const fs::path& path) {
    std::error_code error;
    if (!fs::is_regular_file(path, error) || !seen_.insert(fs::canonical(path, error)).second) {
      return;
    }

    std::ostringstream text;
    text << std::ifstream(path, std::ios::binary).rdbuf();
    digest_.add(path.native()).add(text.view());
    scan(text.view(), path);
  }

  Digest& digest_;
  std::vector<std::string> folders_;
  std::set<fs::path> seen_;
  bool complete_ = true;
};

void add_list(Digest& digest, const std::vector<std::string>& items) {
  digest.add(std::to_string(items.size()));
  for (const std::string& item : items) {
    digest.add(item);
  }
}

}  // namespace

std::optional<std::string> source_key(const device::Source& source) {
  Digest digest;
  digest.add(source.name).add(source.text);
  add_list(digest, source.options);
  add_list(digest, source.instantiations);

  IncludeWalk walk(digest, values_of(source.options, {"-I", "--include-path"}));
  walk.scan(source.text, source.name);
  for (const device::Header& header : source.headers) {
    digest.add(header.name).add(header.text);
    walk.scan(header.text, header.name);
  }
  for (const std::string& name : values_of(source.options, {"-include", "--pre-include"})) {
    walk.follow(name, {});
  }
  return walk.complete() ? std::optional(digest.hex()) : std::nullopt;
}

}  // namespace braze::jit
