#include "runtime/index_errors.h"

#include <algorithm>
#include <mutex>
#include <unordered_map>

#include "base/fork_guard.h"
#include "base/format.h"

namespace braze::runtime {
namespace {

struct KnownChecks {
  std::mutex mutex;
  std::unordered_map<std::int64_t, std::vector<plan::IndexChecks::Node>> by_tag;
};

KnownChecks& known_checks() {
  // Never destroyed, since errors are also reported at exit.
  static auto& known = *new KnownChecks;
  return known;
}

/// The step's nodes that index an axis of that size, or may.
std::vector<std::string> suspects(const LaunchList::Status& status) {
  const ForkGuard guard;
  const std::scoped_lock lock(known_checks().mutex);
  std::vector<std::string> names;
  for (const auto& [name, limit] : known_checks().by_tag[status.failed]) {
    if (limit.value_or(status.limit) == status.limit && std::ranges::count(names, name) == 0) {
      names.push_back(name);
    }
  }
  return names;
}

}  // namespace

void remember_checks(const plan::IndexChecks& checks) {
  if (!checks.nodes.empty()) {
    const ForkGuard guard;
    const std::scoped_lock lock(known_checks().mutex);
    known_checks().by_tag.try_emplace(checks.tag, checks.nodes);
  }
}

std::string describe_failure(const LaunchList::Status& status) {
  const std::vector<std::string> names = suspects(status);
  return format("index {} is out of range for an axis of size {}{}{}", status.index, status.limit,
                names.empty() ? "" : ", at ", join(names, " or "));
}

}  // namespace braze::runtime
