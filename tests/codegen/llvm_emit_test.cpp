#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "codegen/llvm_runner.h"
#include "support/errors.h"

namespace braze::testing {
namespace {

using Numbers = std::vector<std::int64_t>;

/// Memory that ends where a page that cannot be touched begins.
class Fenced {
 public:
  Fenced() { mprotect(end(), page_, PROT_NONE); }
  ~Fenced() { munmap(start_, 2 * page_); }
  Fenced(const Fenced&) = delete;
  Fenced& operator=(const Fenced&) = delete;

  char* end() const { return static_cast<char*>(start_) + page_; }

 private:
  std::size_t page_ = sysconf(_SC_PAGESIZE);
  void* start_ =
      mmap(nullptr, 2 * page_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
};

void check_partial_accesses(const device::Target& target, loops::Type type, bool counted) {
  SCOPED_TRACE(braze::format("{} on {}", type, target.name));
  const LlvmKernel kernel(
      braze::format(R"(size n in [-inf, inf] size on global x: {0} global y: {0} global z: {0} {{
                         let a: {1} = load x[0] when on != 0 {2}
                         store y[0] when on != 0 {2} = a
                         store z[0] = a
                       }})",
                    type.element, type, counted ? "count n" : ""),
      target);

  const Fenced x;
  const Fenced y;
  const std::int64_t lanes = type.lanes;
  for (const std::int64_t count : {-(1L << 32) + 1, -1L, 0L, 1L, lanes - 1, lanes, 1L << 32}) {
    for (const std::int64_t on : {0, 1}) {
      const std::size_t bytes =
          on * (counted ? std::clamp(count, 0L, lanes) : lanes) * size_of(type.element);
      std::fill(x.end() - bytes, x.end(), 1);
      std::fill(y.end() - bytes, y.end(), 0);
      std::string whole(lanes * size_of(type.element), 'z');

      kernel({x.end() - bytes, y.end() - bytes, whole.data(), count, on});
      EXPECT_EQ(std::string(y.end() - bytes, bytes), std::string(bytes, 1));
      EXPECT_EQ(whole, std::string(bytes, 1) + std::string(whole.size() - bytes, 0));
    }
  }
}

TEST(LlvmEmitter, LanesThatAreLeftOutTouchNoMemoryAndLoadAsZero) {
  for (const device::Target& target : runnable_targets()) {
    for (const DType element : {boolean, bf16, f32, i64}) {
      for (const int lanes : {1, 4, 32}) {
        check_partial_accesses(target, {element, lanes}, true);
      }
      check_partial_accesses(target, {element, 8}, false);
    }
  }
}

TEST(LlvmEmitter, SkippedLanesLoadAsZero) {
  for (const device::Target& target : runnable_targets()) {
    const LlvmKernel kernel(R"(size first in [-inf, inf] size n in [-inf, inf]
                               global x: i64 global y: i64 {
                                 let a: i64x4 = load x[0] count n skip first
                                 store y[0] = a
                               })",
                            target);
    for (const auto& [first, count] : {std::pair{-9L, 9L}, {1, 3}, {2, 9}, {3, 2}, {1L << 32, 4}}) {
      Numbers x = {1, 2, 3, 4};
      Numbers y(4, 99);
      kernel({x.data(), y.data(), first, count});
      for (std::int64_t lane = 0; lane < 4; ++lane) {
        EXPECT_EQ(y[lane], first <= lane && lane < count ? x[lane] : 0) << target.name;
      }
    }
  }
}

Numbers index_results(std::int64_t a, std::int64_t b) {
  using sym::floor_div;
  using sym::floor_mod;
  return {floor_div(a, b),
          floor_mod(a, b),
          floor_div(a, 4),
          floor_mod(a, 4),
          floor_div(a, 3),
          floor_mod(a, -3),
          3 * a * b - b + 7,
          std::min(a, b),
          std::max(a, b),
          a < b ? a : 5,
          a == b || (a > 2 && b != 1),
          (a <= b) + 2 * (a != 0)};
}

TEST(LlvmEmitter, IndicesRoundDownAndDivideByZeroWhateverTheirRanges) {
  const std::vector<std::string> indices = {"a / b",
                                            "a % b",
                                            "a / 4",
                                            "a % 4",
                                            "a / 3",
                                            "a % (0 - 3)",
                                            "3 * a * b - b + 7",
                                            "min(a, b)",
                                            "max(a, b)",
                                            "select(a < b, a, 5)",
                                            "a == b || (a > 2 && b != 1)",
                                            "(a <= b) + 2 * (a != 0)"};
  std::string body;
  for (std::size_t i = 0; i < indices.size(); ++i) {
    body += braze::format("let r{0}: i64 = from_index {1} store y[{0}] = r{0}\n", i, indices[i]);
  }

  for (const std::int64_t lowest : {-9, 0, 1}) {
    const LlvmKernel kernel(
        braze::format("size a in [{0}, inf] size b in [{0}, inf] global y: i64 {{ {1} }}", lowest,
                      body),
        cpu::host_target());
    for (const std::int64_t a : {-9L, -4L, -1L, 0L, 1L, 7L, 1L << 40}) {
      for (const std::int64_t b : {-2L, -1L, 0L, 1L, 3L, 7L}) {
        if (std::min(a, b) >= lowest) {
          Numbers results(indices.size());
          kernel({results.data(), a, b});
          EXPECT_EQ(results, index_results(a, b)) << a << ", " << b << " from " << lowest;
        }
      }
    }
  }
}

TEST(LlvmEmitter, NamesQuotientsAndCheckedIndicesAndNarrowSizes) {
  const LlvmKernel kernel(R"(size n
      arguments { p in [-inf, inf]: i32 = n  d: i32 = n  m: i64 = n }
      global x: i32 global y: i64 {
        quotient q = d by m
        let a: i64 = from_index q
        store y[0] = a
        let b: i64 = from_index p
        store y[1] = b
        for i = 0 to 4 {
          let value: i32 = load x[i]
          checked j = value below 10
          let c: i64 = from_index j
          store y[2 + i] = c
        }
      })",
                          cpu::host_target());

  const std::array<std::int32_t, 4> values = {0, 9, 10, -3};
  Numbers results(6);
  kernel({values.data(), results.data(), 0xfffffffbL, std::int64_t{INT32_MAX}, (1L << 62) / 7 + 1});
  EXPECT_EQ(results, (Numbers{INT32_MAX / 7, -5, 0, 9, -1, -1}));
}

TEST(LlvmEmitter, BlocksLoopsAndLocalBuffersSumRows) {
  for (const int unroll : {0, 1, 3}) {
    const LlvmKernel kernel(braze::format(R"(size m size n global x: i64 global y: i64 {{
        for row = $block + $thread to m step $blocks {{
          local sum: i64[4]
          shared kept: i64[1]
          let zero: i64x4 = literal 0
          store sum[0] = zero
          for i = 0 to n step 4 unroll {} {{
            let part: i64x4 = load x[row * n + i] count n - i
            let before: i64x4 = load sum[0]
            let after: i64x4 = add(before, part)
            store sum[0] = after
          }}
          let sums: i64x4 = load sum[0]
          let total: i64 = fold(add, sums)
          if row % 2 == 0 {{
            store kept[0] = total
          }} else {{
            let negated: i64 = neg(total)
            store kept[0] = negated
          }}
          barrier
          let result: i64 = load kept[0]
          store y[row] = result
        }}
      }})",
                                          unroll),
                            cpu::host_target());

    for (const std::int64_t n : {0, 1, 4, 13, 29}) {
      Numbers x(3 * n);
      std::iota(x.begin(), x.end(), 0);
      Numbers y(3, 99);
      kernel({x.data(), y.data(), 3L, n}, 2);

      const std::int64_t first = n * (n - 1) / 2;
      EXPECT_EQ(y, (Numbers{first, -(first + n * n), first + 2 * n * n})) << n;
    }
  }
}

TEST(LlvmEmitter, MakesAndTakesApartVectors) {
  const LlvmKernel kernel(R"(size n global y: i8 global flags: bool global z: f32 {
        let ramp: i8x4 = from_index n step -100
        store y[0] = ramp
        let third: i8 = lane(ramp, 2)
        let seven: i8 = literal -7
        let mixed: i8x2 = pack(third, seven)
        store y[4] = mixed
        let same: i8x2 = pack(seven)
        store y[6] = same
        let set: boolx4 = from_index n - 2 step 1
        store flags[0] = set
        let values: f32x4 = load z[0]
        let total: f32 = fold(add, values)
        store z[0] = total
        let tenth: f32x2 = literal 0.1
        store z[1] = tenth
      })",
                          cpu::host_target());

  std::array<std::int8_t, 8> y{};
  std::array<std::uint8_t, 4> flags{};
  // From the left, these sum to 1.
  std::array z = {1e10F, 1.0F, -1e10F, 1.0F};
  kernel({y.data(), flags.data(), z.data(), 1L});

  EXPECT_EQ(y, (std::array<std::int8_t, 8>{1, -99, 57, -43, 57, -7, -7, -7}));
  EXPECT_EQ(flags, (std::array<std::uint8_t, 4>{1, 0, 1, 1}));
  EXPECT_EQ(z, (std::array{2.0F, 0.1F, 0.1F, 1.0F}));
}

TEST(LlvmEmitter, RefusesWhatACpuCannotRun) {
  const std::vector<std::tuple<std::string, ErrorKind, const char*>> cases = {
      {"threads 32 {}", ErrorKind::invalid_argument, "32 threads"},
      {"{ local a: f32[100000] local b: f64[20000] }", ErrorKind::unsupported,
       "20000 elements in b"},
      {"{ local huge: f64[4611686018427387904] }", ErrorKind::unsupported, "stack"},
      {"{ let a: f32 = literal 1 let b: f32 = shuffle(a, 0) }", ErrorKind::unsupported, "no warps"},
  };

  for (const auto& [text, kind, cause] : cases) {
    const loops::Kernel kernel = LlvmKernel::parse(text);
    EXPECT_TRUE(fails_with(kind, cause,
                           [&] { codegen::emit_llvm(kernel, device::named_target("x86-64")); }));
  }
}

}  // namespace
}  // namespace braze::testing
