#include "drivers/cpu/convolution/onednn_api.h"
#include "support/same_abi.h"
#include "support/skip.h"

#if __has_include(<dnnl.h>)
#include <dnnl.h>
#endif

namespace braze::cpu::onednn {

TEST(Headers, OnednnIsAsWeDeclareIt) {
#ifdef DNNL_VERSION_MAJOR
#define BRAZE_CHECK_FUNCTION(name, ...) \
  EXPECT_TRUE((testing::same_abi<__VA_ARGS__, decltype(::name)>)) << #name;
#define BRAZE_CHECK_CONSTANT(ours, theirs, value) EXPECT_EQ(ours, static_cast<int>(theirs));
  BRAZE_ONEDNN_FUNCTIONS(BRAZE_CHECK_FUNCTION)
  BRAZE_ONEDNN_CONSTANTS(BRAZE_CHECK_CONSTANT)
  EXPECT_EQ(sizeof(Argument), sizeof(dnnl_exec_arg_t));
  EXPECT_EQ(offsetof(Version, cpu_runtime), offsetof(dnnl_version_t, cpu_runtime));
#if DNNL_VERSION_MAJOR == 2
  BRAZE_ONEDNN_2_FUNCTIONS(BRAZE_CHECK_FUNCTION)
  EXPECT_EQ(sizeof(RoomForLayout), sizeof(dnnl_memory_desc_t));
  EXPECT_EQ(sizeof(Operation), sizeof(dnnl_convolution_desc_t));
#else
  BRAZE_ONEDNN_3_FUNCTIONS(BRAZE_CHECK_FUNCTION)
#endif
#else
  BRAZE_SKIP_FOR_PACKAGE("oneDNN's headers");
#endif
}

}  // namespace braze::cpu::onednn
