#pragma once

#include <future>

#include "jit/compile_queue.h"

namespace braze::jit {

/// Starts it on the shared queue, for a caller who will wait for what it returns or throws.
template <typename Work>
auto start_urgently(Work work) {
  const auto task = std::make_shared<std::packaged_task<decltype(work())()>>(std::move(work));
  auto future = task->get_future();
  CompileQueue::shared().submit([task] { (*task)(); }, Priority::urgent);
  return future;
}

}  // namespace braze::jit
