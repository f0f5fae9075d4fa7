#include "drivers/cpu/memory.h"

#include <gtest/gtest.h>

#include <cstring>

#include "support/errors.h"

namespace braze::cpu {
namespace {

TEST(Allocator, GivesAlignedMemoryThatOutlivesIt) {
  for (const std::size_t bytes : {0, 1, 64, 65, 1000, 5 << 20}) {
    const auto buffer = std::make_shared<Allocator>()->allocate(bytes);
    EXPECT_EQ(buffer->size(), bytes);
    ASSERT_NE(buffer->address(), nullptr);
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(buffer->address()) % 64, 0);
    std::memset(buffer->address(), 1, bytes);
  }
}

TEST(Allocator, ReusesMemoryForANearSizeButNotWhileItIsInUse) {
  const auto allocator = std::make_shared<Allocator>();
  const void* first = allocator->allocate(1000000)->address();
  EXPECT_EQ(allocator->cached_bytes(), 1 << 20);

  const auto second = allocator->allocate(990000);
  EXPECT_EQ(second->address(), first);
  EXPECT_EQ(allocator->cached_bytes(), 0);
  EXPECT_NE(allocator->allocate(990000)->address(), first);
}

TEST(Allocator, KeepsNoMoreThanItsLimitAndDropsTheOldest) {
  const auto allocator = std::make_shared<Allocator>(7000);
  for (const std::size_t bytes : {1024, 2048, 4096, 8192}) {
    allocator->allocate(bytes);
  }
  EXPECT_EQ(allocator->cached_bytes(), 2048 + 4096);

  allocator->trim();
  EXPECT_EQ(allocator->cached_bytes(), 0);
}

TEST(Allocator, AnImpossibleSizeIsOutOfMemory) {
  const auto allocator = std::make_shared<Allocator>();
  for (const std::size_t bytes : {std::size_t{1} << 60, SIZE_MAX}) {
    EXPECT_TRUE(testing::fails_with(ErrorKind::out_of_memory, std::to_string(bytes),
                                    [&] { allocator->allocate(bytes); }));
  }
}

}  // namespace
}  // namespace braze::cpu
