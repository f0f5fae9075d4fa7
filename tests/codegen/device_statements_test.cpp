// Memory, indices and control flow, on every device.

#include "device_kernel.h"
#include "loops/kernel_text.h"
#include "loops/random_kernel.h"
#include "test_kernels.h"

namespace braze::testing {
namespace {

using Statements = OnDevice;

Elements integers(const std::vector<std::int64_t>& values) {
  Elements elements(i64);
  for (const std::int64_t value : values) {
    elements.push_back(Scalar::from_integer(i64, value));
  }
  return elements;
}

TEST_P(Statements, TouchOnlyTheLanesThatConditionAndCountAllow) {
  for (const DType type : {boolean, i8, i16, bf16, f32, f64}) {
    const DeviceKernel copy(*device_, CopyKernel(type, threads()).kernel);
    Elements x(type);
    for (int i = 0; i < CopyKernel::part; ++i) {
      x.push_back(Scalar::from_integer(type, i % 3 == 1 ? 0 : 7 * i - 3000));
    }

    const Elements untouched(type, CopyKernel::part * CopyKernel::widths.size(), 1);
    for (const int k : {0, 3}) {
      std::vector<Elements> buffers = {x, untouched};
      copy(buffers, {{sym::symbol("k"), k}});

      for (int i = 0; i < untouched.size(); ++i) {
        const int width = CopyKernel::widths[i / CopyKernel::part];
        const int t = i % CopyKernel::part / 32;
        const int lane = i % 32;
        const bool stored = lane < width && t % 7 != 6 && lane < t - k + 1;
        const bool loaded = t % 5 != 4 && lane < t - k;
        const Scalar wanted = !stored  ? untouched[i]
                              : loaded ? x[i % CopyKernel::part]
                                       : Scalar::from_integer(type, 0);
        ASSERT_EQ(to_string(buffers[1][i]), to_string(wanted))
            << format("{}, position {}, lane {}", loops::Type{type, width}, t, lane);
      }
    }
  }
}

TEST_P(Statements, ComputeWhatRandomKernelsMean) {
  for (int seed = 0; seed < 10; ++seed) {
    const loops::Kernel kernel = RandomKernel(seed, std::min(threads(), 4)).kernel();
    const DeviceKernel compiled(*device_, kernel);
    for (const sym::Substitution& sizes : sizes_for(kernel)) {
      std::vector<std::int64_t> wanted = Interpreter(kernel, sizes).output();
      wanted.push_back(0);
      std::vector<Elements> buffers = {integers(RandomKernel::input()),
                                       Elements(i64, wanted.size())};
      compiled(buffers, sizes);
      ASSERT_TRUE(buffers[1].bytes() == integers(wanted).bytes()) << "seed " << seed;
    }
  }
}

TEST_P(Statements, DivideByMultiplyingUpToTheLargestIndex) {
  const DeviceKernel divide(*device_, kernel(R"(size d global x: i64 global y: i64 index_type i32 {
    for i = 0 to 6 {
      let a: i64 = load x[i]
      checked j = a below 2147483647
      if 0 <= j {
        let q: i64 = from_index j / d let r: i64 = from_index j % d
        store y[2 * i] = q store y[2 * i + 1] = r
      }
    }
  })"));

  for (const std::int64_t d : {0, 1, 2, 3, 7, 641, 65535, 1 << 30, INT32_MAX - 1}) {
    const std::int64_t top = INT32_MAX - 1;
    const std::int64_t multiple = top - sym::floor_mod(top, std::max<std::int64_t>(d, 1));
    const std::vector<std::int64_t> x = {0, 1, d, multiple - 1, multiple, top};
    std::vector<Elements> buffers = {integers(x), Elements(i64, 12)};
    divide(buffers, {{sym::symbol("d"), d}});
    for (std::size_t i = 0; i < x.size(); ++i) {
      EXPECT_EQ(buffers[1][2 * i].as_integer(), sym::floor_div(x[i], d)) << x[i] << " / " << d;
      EXPECT_EQ(buffers[1][2 * i + 1].as_integer(), sym::floor_mod(x[i], d)) << x[i] << " % " << d;
    }
  }
}

TEST_P(Statements, KeepLiteralsExactAndLanesInOrder) {
  std::string head;
  std::string body;
  std::vector<Elements> buffers;
  std::vector<Scalar> wanted;
  for (const DType type : all_dtypes) {
    head += format("global y_{0}: {0} ", type);
    buffers.emplace_back(type, 8);
    const std::array values = {Scalar::lowest(type), Scalar::highest(type),
                               Scalar::from_double(type, -7.038531e-26),
                               Scalar::from_double(type, type == f64 ? 5e-324 : 1e-40)};
    wanted.insert(wanted.end(), values.begin(), values.end());
    wanted.insert(wanted.end(), {values[1], values[1], values[2], values[2]});
    body += format(
        "if 1 {{ let a: {0} = literal {1} let b: {0} = literal {2} let c: {0} = literal {3}\n"
        "let d: {0} = literal {4} let all: {0}x4 = pack(a, b, c, d) store y_{0}[0] = all\n"
        "let second: {0} = lane(all, 1) let twice: {0}x2 = pack(second) store y_{0}[4] = twice\n"
        "let same: {0}x2 = literal {3} store y_{0}[6] = same }}\n",
        type, values[0], values[1], values[2], values[3]);
  }

  DeviceKernel(*device_, kernel(head + "{" + body + "}"))(buffers);
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    EXPECT_EQ(buffers[i / 8][i % 8].bits(), wanted[i].bits()) << to_string(wanted[i].type());
  }
}

TEST_P(Statements, FoldEachHalfOntoTheOther) {
  std::vector<Elements> buffers = {Elements(f32), Elements(f32, 4)};
  for (const double x : {1e30, 2.0, -1e30, 3.0}) {
    buffers[0].push_back(Scalar::from_double(f32, x));
  }
  DeviceKernel(*device_, kernel(R"(global x: f32 global y: f32 {
    let a: f32x4 = load x[0]
    let b: f32 = fold(add, a) let c: f32 = fold(mul, a) let d: f32 = fold(max, a)
    let e: f32 = fold(min, a) let all: f32x4 = pack(b, c, d, e) store y[0] = all
  })"))(buffers);
  EXPECT_EQ(format("{} {} {} {}", buffers[1][0], buffers[1][1], buffers[1][2], buffers[1][3]),
            "5 -inf 1e+30 -1e+30");
}

TEST_P(Statements, PermuteLanesAndTakeHintsAboutTheCache) {
  std::vector<Elements> buffers = {integers({0, 1, 2, 3, 4, 5, 6, 7}), Elements(i64, 9)};
  DeviceKernel(*device_, kernel(R"(global x: i64 global y: i64 uncached {
    prefetch x[-1000000000]
    let a: i64x4 = load x[0] let b: i64x4 = load x[4]
    let c: i64x8 = permute(a, b, 7, 0, 0, 5, 2, 4, 3, 1) store y[0] = c
    let d: i64 = permute(a, b, 6) store y[8] = d
  })"))(buffers);
  EXPECT_TRUE(buffers[1].bytes() == integers({7, 0, 0, 5, 2, 4, 3, 1, 6}).bytes());
}

TEST_P(Statements, ShuffleEveryTypeWhereThereAreWarps) {
  if (target().warp_size == 1) {
    GTEST_SKIP() << "the device has no warps";
  }

  std::vector<Elements> buffers;
  for (const DType type : all_dtypes) {
    buffers.emplace_back(type);
    for (std::int64_t t = 0; t < 64; ++t) {
      buffers.back().push_back(Scalar::from_integer(type, t % 3 * (t - 20) * 0x100000001));
    }
  }
  const std::vector<Elements> before = buffers;
  DeviceKernel(*device_, shuffle_kernel())(buffers);
  for (std::size_t i = 0; i < 64 * buffers.size(); ++i) {
    EXPECT_EQ(buffers[i / 64][i % 64].bits(), before[i / 64][i % 64 ^ 13].bits()) << i;
  }
}

TEST_P(Statements, AskTheOtherBlocksOfACluster) {
  const int blocks = std::min(target().max_cluster_blocks, 4);
  std::vector<Elements> buffers = {Elements(i64, 8)};
  DeviceKernel(*device_, kernel(format(R"(global y: i64 blocks 8 threads {0} cluster {0} {{
    let own: i64 = from_index $block let pair: i64x2 = pack(own, own)
    let theirs: i64x2 = peer(pair, $block + 1) let other: i64 = lane(theirs, 1)
    store y[$block] when $thread == 0 = other
  }})",
                                       blocks)))(buffers);
  for (int block = 0; block < 8; ++block) {
    EXPECT_EQ(buffers[0][block].as_integer(), block / blocks * blocks + (block + 1) % blocks);
  }
}

INSTANTIATE_TEST_SUITE_P(, Statements, OnDevice::backends(), OnDevice::name);

}  // namespace
}  // namespace braze::testing
