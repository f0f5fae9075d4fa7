#include "device/allocator.h"

#include <gtest/gtest.h>

#include <array>
#include <utility>

#include "base/error.h"

namespace braze::device {
namespace {

/// Has room for one block, and cannot wait for its device.
class Capturing final : public Heap {
 public:
  void* allocate(std::size_t bytes) override {
    if (std::exchange(is_taken_, true) || bytes > memory_.size()) {
      fail(ErrorKind::out_of_memory, "no room");
    }
    return memory_.data();
  }

  void free(const std::vector<Block>& /*blocks*/) override {
    fail(ErrorKind::device, "cannot wait");
  }

 private:
  std::array<char, 512> memory_{};
  bool is_taken_ = false;
};

TEST(Allocator, BlocksThatCannotBeFreedStayWithTheirStream) {
  Capturing heap;
  Allocator allocator(heap);
  const std::shared_ptr<Pool> pool = allocator.make_stream_pool();
  void* const address = allocator.allocate(100, pool)->address();

  EXPECT_THROW(allocator.allocate(100, allocator.make_stream_pool()), Error);
  EXPECT_THROW(allocator.allocate(100, allocator.make_stream_pool()), Error);
  EXPECT_EQ(allocator.allocate(100, pool)->address(), address);
}

}  // namespace
}  // namespace braze::device
