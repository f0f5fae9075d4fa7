// The only file that reads Braze's environment variables.
#include "braze/options.h"

#include <charconv>
#include <cstdlib>
#include <initializer_list>
#include <limits>
#include <mutex>
#include <optional>
#include <sstream>

#include "base/error.h"

namespace braze {
namespace {

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

/// Sets `setting` to the position of the variable's value among the choices.
template <typename Setting>
void read_choice(const char* name, std::initializer_list<const char*> choices, Setting& setting) {
  const std::string text = variable(name);
  if (text.empty()) {
    return;
  }

  int position = 0;
  for (const char* choice : choices) {
    if (text == choice) {
      setting = static_cast<Setting>(position);
      return;
    }
    ++position;
  }
  fail_argument("{} is '{}', but must be one of {}", name, text, join(choices));
}

/// Reads a count, followed by at most one of `suffixes`: each is 1024 times the one before.
template <typename Setting>
void read_count(const char* name, std::string_view suffixes, Setting& setting) {
  const std::string text = variable(name);
  if (text.empty()) {
    return;
  }

  Setting count = 0;
  const char* last = text.data() + text.size();
  auto [end, error] = std::from_chars(text.data(), last, count);
  std::size_t shift = 0;
  if (end != last && suffixes.find(*end) != std::string_view::npos) {
    shift = 10 * (suffixes.find(*end++) + 1);
  }
  if (error != std::errc() || end != last || text.front() == '-' ||
      count > std::numeric_limits<Setting>::max() >> shift) {
    fail_argument("{} is '{}', but must be a whole number{}", name, text,
                  suffixes.empty() ? "" : " of bytes, such as 0, 500M or 2G");
  }
  setting = count << shift;
}

std::string default_cache_dir() {
  if (const std::string root = variable("XDG_CACHE_HOME"); !root.empty()) {
    return root + "/braze";
  }
  const std::string home = variable("HOME");
  return home.empty() ? "" : home + "/.cache/braze";
}

Options from_environment() {
  Options options;
  options.device = variable("BRAZE_DEVICE");
  options.dump = variable("BRAZE_DUMP");
  options.cache_dir = variable("BRAZE_CACHE_DIR");
  if (options.cache_dir.empty()) {
    options.cache_dir = default_cache_dir();
  }
  std::istringstream plugins(variable("BRAZE_PLUGINS"));
  for (std::string path; std::getline(plugins, path, ':');) {
    if (!path.empty()) {
      options.plugins.push_back(path);
    }
  }

  read_count("BRAZE_CACHE_SIZE", "KMG", options.cache_size);
  read_count("BRAZE_WORKSPACE_LIMIT", "KMG", options.workspace_limit);
  if (!variable("BRAZE_SEED").empty()) {
    read_count("BRAZE_SEED", "", options.seed.emplace());
  }
  read_count("BRAZE_THREADS", "", options.threads);
  read_choice("BRAZE_VARIANTS", {"background", "wait", "ahead"}, options.variants);
  read_choice("BRAZE_TUNE", {"off", "fast", "exhaustive"}, options.tune);
  read_choice("BRAZE_LOG", {"0", "1"}, options.log);
  if (!variable("BRAZE_REPLAY").empty()) {
    read_choice("BRAZE_REPLAY", {"0", "1"}, options.replay.emplace());
  }
  return options;
}

struct Settings {
  std::mutex mutex;
  std::optional<Options> options;
};

/// Never destroyed: a background compile may ask for it while the process exits.
Settings& settings() {
  static auto* const instance = new Settings;
  return *instance;
}

}  // namespace

Options options() {
  const std::scoped_lock lock(settings().mutex);
  if (!settings().options) {
    settings().options = from_environment();
  }
  return *settings().options;
}

void set_options(const Options& options) {
  if (options.threads < 0) {
    fail_argument("the threads option is {}, but cannot be negative", options.threads);
  }
  const std::scoped_lock lock(settings().mutex);
  settings().options = options;
}

}  // namespace braze
