#pragma once

#include <atomic>
#include <mutex>

#include "braze/program.h"
#include "runtime/dispatcher.h"

namespace braze {

struct Program::State {
  Device device;
  runtime::Dispatcher dispatcher;
  std::size_t operation_count;
  /// A model whose shapes depend on an input's values may know only their names.
  std::vector<Port> outputs = {};
  std::atomic<std::size_t> kernel_count = 0;
};

}  // namespace braze
