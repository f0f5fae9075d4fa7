#include <gtest/gtest.h>

#include <fstream>
#include <sstream>

#include "kernel_text.h"
#include "loops/passes.h"
#include "loops/verify.h"
#include "loops/walk.h"

namespace braze::loops {
namespace {

using testing::body_of;

const std::string tiled = R"(kernel_ir 2
kernel tiled
  size n
  global x: f16
  global y: f32
  threads 32
{
  local sums: f32[8] rows(1, 2, 8, 1) columns(1, 2, 4, 2)
  pipeline step to n stages 3 {
    shared a: f16[512] tile(16, 32) swizzle 64
    copy a[i, p multiple_of 8] {
      let v0: f16x8 = load x[p + 32*i] when step <= 3
      yield v0
    }
    shared b: f16[512] tile(32, 16) column_major swizzle 32
    copy b[p, j] down {
      let v1: f16x8 = load x[step]
      yield v1
    }
  } compute {
    mma sums, a, b
  }
  let v2: f32x8 = load sums[0]
  store y[8*$thread] = v2
}
)";

Kernel changed(const std::string& from, const std::string& to) {
  std::string text = tiled;
  return parse_kernel(text.replace(text.find(from), from.size(), to));
}

template <typename Node>
int count(const Kernel& kernel) {
  int found = 0;
  for_each_statement(kernel.body, [&](const Statement& s) { found += as<Node>(s) != nullptr; });
  return found;
}

Kernel lowered(const Kernel& kernel, const char* target) {
  return optimize(kernel, device::named_target(target));
}

TEST(TileText, PrintsWhatItParsed) {
  const std::string printed = to_string(parse_kernel(tiled));
  EXPECT_EQ(to_string(parse_kernel(printed)), printed);
  EXPECT_EQ(printed.size(), tiled.size()) << printed;

  for (const char* target : {"sm_80", "opencl"}) {
    const std::string text = to_string(lowered(parse_kernel(tiled), target));
    EXPECT_EQ(to_string(parse_kernel(text)), text);
  }
}

const std::string viewed = R"(kernel_ir 2
kernel viewed
  size n in [1, inf]
  global x: f16
  global y: f32
  threads 128
  ping_pong
{
  for turn = $block to n step $blocks {
    local sums: f32[32] rows(4, 2, 8, 1) columns(1, 8, 4, 2)
    pipeline step to n stages 3 {
      shared a: f16[4096] tile(64, 64) swizzle 128
      load_tile a = x offset 0 extents(64, n, 2) strides(64, 64*n) windows n before 1 step 2 start(0, 64*turn, step)
      shared b: f16[4096] tile(64, 64) swizzle 128
      load_tile b = x offset 0 extents(64, n) strides(64) start(0, 64*step)
    } compute {
      mma sums, a, b
    }
    let v0: f32x4 = load sums[0]
    store y[4*$thread + 512*turn] = v0
  }
}
)";

TEST(TileText, PrintsViewsAndSpecialisedWarpsAsItParsesThem) {
  const Kernel kernel = parse_kernel(viewed);
  for (const Kernel& each : {kernel, lowered(kernel, "sm_90"), lowered(kernel, "opencl")}) {
    EXPECT_EQ(to_string(parse_kernel(to_string(each))), to_string(each));
  }
}

TEST(SpecializeWarps, AddsAProducerAndASecondTeamWhereThereAreTensorMaps) {
  const Kernel hopper = lowered(parse_kernel(viewed), "sm_90");
  EXPECT_EQ(hopper.threads, 3 * 128);
  ASSERT_EQ(hopper.maps.size(), 2);
  EXPECT_TRUE(hopper.maps[0].layout.window.has_value());
  EXPECT_EQ(count<AsyncCopy>(hopper), 0);

  const Kernel ampere = lowered(parse_kernel(viewed), "sm_80");
  EXPECT_EQ(ampere.threads, 128);
  EXPECT_TRUE(ampere.maps.empty());
  EXPECT_EQ(count<Intrinsic>(ampere), 0);
  EXPECT_GT(count<AsyncCopy>(ampere), 0);
}

TEST(TileText, RefusesEveryTextThatIsCutShort) {
  for (std::size_t length = 0; length + 1 < tiled.size(); length += 3) {
    EXPECT_THROW(parse_kernel(tiled.substr(0, length)), Error) << length;
  }
}

TEST(TileText, TheSampleOfEachVersionIsLowered) {
  for (const char* file : {"examples/row_softmax.kernel", "examples/matmul.kernel"}) {
    std::stringstream text;
    text << std::ifstream(file).rdbuf();
    EXPECT_GT(lowered(parse_kernel(text.str(), file), "sm_90").shared_bytes, 0);
  }
}

TEST(VerifyTiles, RefusesWhatCannotBeLowered) {
  const std::array<const char*, 3> cases[] = {
      {"stages 3", "stages 0", "from 1 to 64 stages"},
      {"to n", "to $thread", "not every thread takes part in this pipeline"},
      {"mma sums, a, b", "if $thread < 4 { mma sums, a, b }", "not every thread"},
      {"mma sums, a, b", "mma sums, b, a", "[32, 16] by [16, 32] is not [16, 16]"},
      {"mma sums, a, b", "mma a, a, b", "must be fragments"},
      {"mma sums, a, b", "mma sums, a[8], b", "no tile starts at 8"},
      {"mma sums, a, b", "let v: f16 = load a[0] store a[1] = v", "can only be read"},
      {"mma sums, a, b", "copy a[i, j] { let v: f16 = literal 0 yield v }", "only where"},
      {"let v2", "mma sums, a, b let v2", "no buffer 'a'"},
      {"b: f16", "b: bf16", "cannot multiply f16 by bf16"},
      {"sums: f32", "sums: f16", "can only be moved and cast"},
      {"sums: f32[8]", "sums: f32[4]", "a fragment has 8 elements"},
      {"rows(1,", "rows(2,", "are of 64 threads"},
      {"rows(1,", "rows(0,", "sides are from 1 to 1024"},
      {"rows(1, 2,", "rows(2000000000, 2000000000,", "sides are from 1 to 1024"},
      {"4, 2)", "4, 3)", "a power of two"},
      {"tile(16, 32)", "tile(16, 0)", "sides are from 1 to 1024"},
      {"f16[512]", "f16[500]", "whole tiles of 512 elements"},
      {"f16[512]", "f16[1024]", "not one tile"},
      {"swizzle 64", "swizzle 48", "32, 64 or 128"},
      {"swizzle 64", "swizzle 128", "whole panels"},
      {"v1: f16x8", "v1: f16x64", "runs of 64 do not fill"},
      {"copy b[", "copy a[", "allocating a tile and then copying"},
      {"} compute", "shared c: f16[1] tile(1, 1) } compute", "and then copying to it"},
      {"yield v1", "barrier yield v1", "not every thread"},
      {"let v2", "async_copy y[0] = y[4] let v2", "from global to shared"},
      {"let v2", "shared t: f32[4] async_copy t[0] = y[0] count n let v2", "whole, aligned"},
  };
  for (const auto& [from, to, cause] : cases) {
    EXPECT_REFUSED(changed(from, to), cause) << to;
  }
}

TEST(LowerTiles, UsesWhatTheTargetHas) {
  const Kernel ampere = lowered(parse_kernel(tiled), "sm_80");
  EXPECT_EQ(count<AsyncCopy>(ampere), 2);
  EXPECT_EQ(count<MatrixMultiply>(ampere), 1);
  EXPECT_NE(body_of(ampere).find("await_copies 1 barrier"), std::string::npos);

  for (const char* target : {"sm_75", "gfx942", "opencl"}) {
    const Kernel plain = lowered(parse_kernel(tiled), target);
    EXPECT_EQ(count<AsyncCopy>(plain) + count<AwaitCopies>(plain) + count<MatrixMultiply>(plain),
              0);
    EXPECT_EQ(count<Barrier>(plain), 1);
    EXPECT_EQ(plain.shared_bytes, 3 * 2 * 1024);
  }
}

TEST(LowerTiles, IsPlainWhereNoInstructionFits) {
  EXPECT_EQ(count<MatrixMultiply>(lowered(changed(" swizzle 64", ""), "sm_80")), 0);
  EXPECT_EQ(count<MatrixMultiply>(lowered(changed("2, 4, 2)", "1, 4, 4)"), "sm_80")), 0);
  for (const char* copy : {"let w: f32x8 = cast(v1) yield w", "let w: f16x4 = load x[0] yield w",
                           "let w: f16x8 = load x[1] unaligned yield w"}) {
    EXPECT_EQ(count<AsyncCopy>(lowered(changed("yield v1", copy), "sm_80")), 1) << copy;
  }
}

TEST(RemoveDeadCode, FollowsTilesFromTheirCopiesToTheSums) {
  const Kernel used = parse_kernel(tiled);
  EXPECT_EQ(to_string(remove_dead_code(used)), to_string(used));
  EXPECT_EQ(body_of(remove_dead_code(changed("load sums[0]", "literal 1"))),
            "let v0: f32x8 = literal 1 store y[8*$thread] = v0");
}

}  // namespace
}  // namespace braze::loops
