#include <gtest/gtest.h>

#include <array>
#include <string>
#include <thread>

#include "braze/braze.h"
#include "support/c_errors.h"

namespace {

using braze::testing::refused;

braze_device* cpu() {
  braze_device* device = nullptr;
  EXPECT_EQ(braze_device_open("cpu", &device), BRAZE_OK);
  return device;
}

TEST(CApi, AFailureIsAStatusAndAMessageOfItsOwnThread) {
  braze_device* device = nullptr;
  braze_kernel* kernel = nullptr;
  braze_tensor* tensor = nullptr;
  const std::int64_t negative = -4;
  EXPECT_TRUE(refused(braze_device_open("abacus", &device), BRAZE_NOT_FOUND, "there are: cpu"));
  EXPECT_TRUE(refused(braze_device_open("cpu", nullptr), BRAZE_INVALID_ARGUMENT, "NULL"));
  EXPECT_TRUE(refused(braze_load_plugin("absent.so"), BRAZE_UNAVAILABLE, "absent.so"));
  EXPECT_TRUE(refused(braze_kernel_compile(cpu(), "nonsense", "k", nullptr, &kernel),
                      BRAZE_COMPILE_ERROR, "nonsense"));
  EXPECT_TRUE(refused(braze_pool_get(cpu(), "absent", &kernel), BRAZE_NOT_FOUND, "absent"));
  EXPECT_TRUE(
      refused(braze_kernel_launch(nullptr, nullptr, nullptr, 0), BRAZE_INVALID_ARGUMENT, "NULL"));
  EXPECT_TRUE(refused(braze_tensor_create(cpu(), nullptr, 77, 0, nullptr, nullptr, &tensor),
                      BRAZE_INVALID_ARGUMENT, "77"));
  EXPECT_TRUE(
      refused(braze_tensor_create(cpu(), nullptr, BRAZE_F32, 1, &negative, nullptr, &tensor),
              BRAZE_INVALID_ARGUMENT, "-4"));
  EXPECT_TRUE(device == nullptr && kernel == nullptr && tensor == nullptr);
  std::thread([] { EXPECT_STREQ(braze_last_error(), ""); }).join();
}

TEST(CApi, SaysWhyABackEndHasNoDevices) {
  const auto note = [](const char* backend, const char* library, std::int32_t is_usable,
                       const char* detail, void* user) {
    EXPECT_TRUE(is_usable != 0 || *detail != 0) << backend;
    *static_cast<std::string*>(user) += library == nullptr ? backend + std::string(" ") : "";
  };
  std::string names;
  EXPECT_EQ(braze_list_backends(note, &names), BRAZE_OK);
  EXPECT_TRUE(names.starts_with("cpu ") && names.find("cuda ") != names.npos) << names;
  EXPECT_EQ(braze_c_api_version(), BRAZE_C_API_VERSION);
}

TEST(CApi, WrapsStridedMemoryAndChecksTheSizeOfACopy) {
  std::array<int, 6> values = {0, 1, 2, 3, 4, 5};
  const std::array<std::int64_t, 2> shape = {3, 2};
  const std::array<std::int64_t, 2> strides = {1, 3};
  braze_tensor* view = nullptr;
  ASSERT_EQ(braze_tensor_wrap(cpu(), nullptr, BRAZE_I32, 2, shape.data(), strides.data(),
                              values.data(), &view),
            BRAZE_OK);

  braze_tensor_info info{};
  std::array<int, 6> dense{};
  EXPECT_EQ(braze_tensor_get_info(view, &info), BRAZE_OK);
  EXPECT_EQ(braze_tensor_read(view, dense.data(), info.bytes), BRAZE_OK);
  EXPECT_EQ(dense, (std::array{0, 3, 1, 4, 2, 5}));
  EXPECT_TRUE(refused(braze_tensor_read(view, dense.data(), 23), BRAZE_INVALID_ARGUMENT, "23"));
  braze_tensor_release(view);
  braze_tensor_release(nullptr);
}

}  // namespace
