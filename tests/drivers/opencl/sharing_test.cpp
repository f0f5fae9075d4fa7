// Working with an application that makes OpenCL calls of its own.

#include "drivers/opencl/api.h"
#include "fixture.h"

namespace braze::opencl {
namespace {

using testing::counting;
using testing::increment;

class OpenClSharing : public testing::OpenCl {
 protected:
  cl_device_id id() const { return static_cast<cl_device_id>(device_handle(device())); }

  Owned<cl_context> new_context() const {
    cl_device_id device = id();
    return BRAZE_CL_CREATE(clCreateContext, nullptr, 1, &device, nullptr, nullptr);
  }
};

TEST_F(OpenClSharing, RunsOnTheAppsContextQueueAndBuffer) {
  const auto context = new_context();
  const auto queue = BRAZE_CL_CREATE(clCreateCommandQueue, context.get(), id(), 0);
  std::vector<float> numbers = counting(8);
  const auto buffer =
      BRAZE_CL_CREATE(clCreateBuffer, context.get(), CL_MEM_COPY_HOST_PTR, 32, numbers.data());

  const Device adopted = adopt(context.get(), id());
  EXPECT_EQ(adopt(context.get(), id()), adopted);
  EXPECT_EQ(context_handle(adopted), context.get());
  {
    const Stream stream = adopted.wrap_stream(queue.get());
    increment(wrap_memory(stream, f32, {2, 4}, buffer.get()));
    EXPECT_FAILS(invalid_argument, "32 bytes", wrap_memory(stream, f32, {9}, buffer.get()));
  }
  BRAZE_CL_CALL(clEnqueueReadBuffer, queue.get(), buffer.get(), CL_BLOCKING, 0, 32, numbers.data(),
                0, nullptr, nullptr);
  EXPECT_EQ(numbers, counting(8, 1));

  EXPECT_FAILS(invalid_argument, "another context", device().wrap_stream(queue.get()));
  EXPECT_FAILS(invalid_argument, "another context", wrap_memory(device(), f32, {8}, buffer.get()));
  EXPECT_FAILS(invalid_argument, "not one of its", adopt(context.get(), nullptr));

  release(adopted);
  EXPECT_FAILS(unavailable, "adopt it again", Tensor::empty(adopted, f32, {1}));
}

TEST_F(OpenClSharing, GivesTheAppItsQueueAndMemory) {
  const Tensor x = Tensor::from_host(device(), {4}, counting(4));
  increment(x);

  std::vector<float> numbers(4);
  BRAZE_CL_CALL(clEnqueueReadBuffer, static_cast<cl_command_queue>(x.stream().native_handle()),
                static_cast<cl_mem>(memory_handle(x)), CL_BLOCKING, 0, 16, numbers.data(), 0,
                nullptr, nullptr);
  EXPECT_EQ(numbers, counting(4, 1));

  const Tensor image = empty(device(), f16, {2, 3, 4}, Storage::image);
  EXPECT_EQ(storage(wrap_memory(device(), f16, {2, 3, 4}, memory_handle(image))), Storage::image);
  EXPECT_FAILS(invalid_argument, "f16[2, 3, 4]",
               wrap_memory(device(), f16, {3, 2, 4}, memory_handle(image)));
}

TEST_F(OpenClSharing, GoesOnAfterARelease) {
  for (int round = 0; round < 2; ++round) {
    const Tensor x = Tensor::from_host(device(), {4}, counting(4));
    increment(x);
    release(device());
    increment(x);
    EXPECT_EQ(x.to_vector<float>(), counting(4, 2));
    release(device());
  }
}

}  // namespace
}  // namespace braze::opencl
