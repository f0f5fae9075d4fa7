// Memory objects, and keeping those that are idle for reuse.
#pragma once

#include <cstddef>
#include <list>
#include <memory>
#include <mutex>

#include "braze/dtype.h"
#include "braze/opencl_facts.h"
#include "drivers/opencl/api.h"

namespace braze::opencl {

/// What a memory object is like.
struct Layout {
  Storage storage = Storage::buffer;
  std::size_t bytes = 0;
  /// Of an image.
  DType channel = f32;
  std::size_t width = 0;
  std::size_t height = 0;

  bool operator==(const Layout&) const = default;
};

/// A memory object, with the queue on which it is used.
struct Block {
  Block(const Layout& layout, cl_command_queue queue) : layout(layout), queue(retain(queue)) {}
  /// OpenCL does not keep the backing alive for queued work, so this waits for that work.
  ~Block();

  Layout layout;
  Owned<cl_command_queue> queue;
  /// What holds the object's bytes, if OpenCL does not.
  std::shared_ptr<const void> backing;
  Owned<cl_mem> memory;
  /// Of shared virtual memory.
  void* address = nullptr;
};

/// A block is reused only on its own queue, where later work cannot overtake what still uses it.
class Pool {
 public:
  explicit Pool(std::size_t capacity) : capacity_(capacity) {}

  /// Null if none is idle. A buffer may be up to a quarter longer than asked for.
  std::unique_ptr<Block> take(const Layout& layout, cl_command_queue queue);
  void give(std::unique_ptr<Block> block);
  void clear();

 private:
  using Blocks = std::list<std::unique_ptr<Block>>;

  std::size_t capacity_;
  std::mutex mutex_;
  /// The latest first.
  Blocks idle_;
  std::size_t idle_bytes_ = 0;
};

}  // namespace braze::opencl
