#include "drivers/cpu/onednn.h"

#include <gtest/gtest.h>
#include <omp.h>

#include <thread>

#include "base/error.h"
#include "support/skip.h"

namespace braze::cpu {
namespace {

using device::Matmul;

class OneDnnTest : public ::testing::Test {
 protected:
  static constexpr std::size_t capacity = 4;

  void SetUp() override {
    try {
      onednn_.emplace(allocator_, 2, capacity);
    } catch (const Error& error) {
      ASSERT_EQ(error.kind(), ErrorKind::unavailable);
      BRAZE_SKIP_FOR_PACKAGE(error.what());
    }
  }

  /// Multiplies rows of 1s, 2s and so on by columns of 0s, 1s and so on.
  void check_product(std::int64_t m, std::int64_t n, std::int64_t k) {
    std::vector<float> a(m * k);
    std::vector<float> b(k * n);
    std::vector<float> expected(m * n);
    for (std::int64_t i = 0; i < m * k; ++i) {
      a[i] = static_cast<float>(i / k % 7 + 1);
    }
    for (std::int64_t i = 0; i < k * n; ++i) {
      b[i] = static_cast<float>(i % n);
    }
    for (std::int64_t i = 0; i < m * n; ++i) {
      expected[i] = static_cast<float>((i / n % 7 + 1) * (i % n) * k);
    }

    std::vector<float> c(m * n, -1);
    const auto wrap = [](std::vector<float>& values) {
      return wrap_memory(values.data(), values.size() * sizeof(float), nullptr);
    };
    onednn_->multiply(
        {.m = m, .n = n, .k = k, .a = {wrap(a).get()}, .b = {wrap(b).get()}, .c = {wrap(c).get()}});
    EXPECT_EQ(c, expected);
  }

  std::shared_ptr<Allocator> allocator_ = std::make_shared<Allocator>();
  std::optional<OneDnn> onednn_;
};

// It is thousands of times slower, and oneDNN falls back on it silently.
TEST_F(OneDnnTest, NeverPicksItsReferenceCode) {
  const std::vector<float> weights(1536 * 1536);
  for (const auto& [n, k] : {std::pair{1, 1},
                            {1, 384},
                            {384, 1},
                            {2, 768},
                            {17, 5},
                            {48, 64},
                            {384, 1536},
                            {1536, 384},
                            {1001, 333}}) {
    for (const int transposes : {0, 1, 2, 3}) {
      Matmul product{.m = 1,
                     .n = n,
                     .k = k,
                     .a_transposed = transposes % 2 == 1,
                     .b_transposed = transposes >= 2};
      const bool packs = onednn_->pack_weights(product, weights.data()) != nullptr;

      for (const std::int64_t m : {1, 7, 128, 4099}) {
        for (const auto& [batch, packed] : {std::pair{1, packs}, {1, false}, {12, false}}) {
          product.m = m;
          product.batch = batch;
          product.b_packed = packed;
          const std::string name = onednn_->implementation(product);
          EXPECT_EQ(name.find("ref"), std::string::npos)
              << braze::format("{} for {} x [{}, {}, {}], transposes {}, packed {}", name, batch, m,
                               n, k, transposes, packed);
        }
      }
    }
  }
}

TEST_F(OneDnnTest, ThreadsShareACacheThatStaysWithinItsCapacity) {
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int thread = 0; thread < 4; ++thread) {
    threads.emplace_back([this] {
      for (std::int64_t round = 0; round < 14; ++round) {
        check_product(1 + round % 7 * 5, 70, 33);
      }
    });
  }
  threads.clear();
  EXPECT_EQ(onednn_->cached_primitives(), capacity);
}

TEST_F(OneDnnTest, PlansAShapeOnceAndLeavesTheApplicationsThreadCountAlone) {
  const int before = omp_get_max_threads();
  omp_set_num_threads(7);
  check_product(3, 4, 5);
  check_product(3, 4, 5);

  EXPECT_EQ(onednn_->cached_primitives(), 1);
  EXPECT_EQ(omp_get_max_threads(), 7);
  omp_set_num_threads(before);
}

}  // namespace
}  // namespace braze::cpu
