#include "braze/lower.h"

#include <gtest/gtest.h>

#include "support/errors.h"

namespace braze {
namespace {

const char* const text = R"(kernel_ir 1
kernel staged
  size n
  global y: f32
  threads 64
{
  shared tile: f32[min(n, 10000)]
  local unused: f32[n]
  let a: f32 = load tile[$thread]
  store y[$thread] = a
})";

TEST(Lower, GivesTheBoundedBuffersTheTotalAndTheSource) {
  const LoweredKernel kernel = lower(text, "sm_90");
  ASSERT_EQ(kernel.buffers.size(), 1);
  EXPECT_EQ(kernel.buffers[0].name, "tile");
  EXPECT_EQ(kernel.buffers[0].extent, 10000);
  EXPECT_EQ(kernel.shared_bytes, 40000);
  EXPECT_EQ(kernel.shared_limit, 227 * 1024);
  EXPECT_NE(kernel.source.find("__launch_bounds__(64) staged("), std::string::npos);
  EXPECT_EQ(lower(kernel.ir, "sm_90").source, kernel.source);
}

TEST(Lower, NamesWhatIsWrong) {
  using testing::fails_with;
  EXPECT_TRUE(fails_with(ErrorKind::unsupported, "40000 bytes", [] { lower(text, "opencl"); }));
  EXPECT_TRUE(fails_with(ErrorKind::not_found, "no target 'sm_1'", [] { lower(text, "sm_1"); }));
  EXPECT_TRUE(fails_with(ErrorKind::invalid_argument, "empty.kernel:1",
                         [] { lower("", "sm_90", "empty.kernel"); }));
}

}  // namespace
}  // namespace braze
