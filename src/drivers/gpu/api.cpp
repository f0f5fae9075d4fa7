#include "drivers/gpu/api.h"

#include <pthread.h>

#include <atomic>

#include "base/error.h"
#include "base/shared_library.h"

namespace braze::gpu {
namespace {

/// How many forks lie between the first process and this one. Cheaper to read than getpid.
std::atomic<unsigned> forks = 0;

constexpr const char* fork_advice =
    "a GPU does not work in a process that was forked after its parent used it: start a new "
    "process instead (in Python, multiprocessing's 'spawn'), or fork first";

}  // namespace

void Api::start(std::string name) {
  [[maybe_unused]] static const int counting = pthread_atfork(nullptr, nullptr, [] { ++forks; });
  forks_at_start_ = forks;
  name_ = std::move(name);
  file_ = file_holding(reinterpret_cast<const void*>(init));

  if (const Result result = init(0); result != success) {
    fail(ErrorKind::unavailable, "the driver {} does not start: {}{}", file_, explain(result),
         result == error_not_initialized ? std::string("; ") + fork_advice : "");
  }
}

std::string Api::explain(Result result) const {
  const char* const name = error_name(result);
  const char* const text = error_text(result);
  if (name == nullptr || text == nullptr) {
    return braze::format("error {}", result);
  }
  return braze::format("{} ({})", text, name);
}

int Api::device_count() const {
  check_not_forked();
  int count = 0;
  if (const Result result = device_get_count(&count); result != success) {
    fail(ErrorKind::unavailable, "cannot count the {} devices: {}", name_, explain(result));
  }
  return count;
}

void Api::check_not_forked() const {
  if (forks != forks_at_start_) {
    fail(ErrorKind::unavailable, "{}: {}", name_, fork_advice);
  }
}

}  // namespace braze::gpu
