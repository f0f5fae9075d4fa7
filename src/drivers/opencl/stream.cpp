#include "drivers/opencl/stream.h"

#include "base/error.h"
#include "drivers/opencl/buffer.h"
#include "drivers/opencl/module.h"

namespace braze::opencl {
namespace {

using device::Place;

class Event final : public device::Event {
 public:
  explicit Event(cl_event event) : event_(event) {}

  cl_event handle() const { return event_.get(); }

  void wait() override {
    cl_event event = handle();
    BRAZE_CL_CALL(clWaitForEvents, 1, &event);
  }

  double seconds_since(const device::Event& start) override {
    return static_cast<double>(nanoseconds() - static_cast<const Event&>(start).nanoseconds()) /
           1e9;
  }

 private:
  cl_long nanoseconds() const {
    return BRAZE_CL_QUERY(cl_long, clGetEventProfilingInfo, handle(), CL_PROFILING_COMMAND_END);
  }

  Owned<cl_event> event_;
};

/// OpenCL refuses to move no bytes, so those calls stop here.
class Stream final : public device::Stream {
 public:
  explicit Stream(std::shared_ptr<const Context> context)
      : context_(std::move(context)),
        queue_(BRAZE_CL_CREATE(clCreateCommandQueue, context_->handle(), context_->device(),
                               CL_QUEUE_PROFILING_ENABLE)) {}

  void launch(const device::Function& function, const device::LaunchShape& shape,
              std::span<const device::Argument> arguments) override {
    static_cast<const Function&>(function).enqueue(queue(), shape, arguments);
  }

  void matmul(const device::Matmul& /*product*/) override {
    fail(ErrorKind::unsupported, "{} has no library for matrix products", context_->name());
  }

  void upload(Place destination, const void* source, std::size_t bytes) override {
    write(destination, source, bytes, CL_BLOCKING);
  }

  void download(void* destination, Place source, std::size_t bytes) override {
    read(destination, source, bytes, CL_BLOCKING);
  }

  void upload_async(Place destination, const void* source, std::size_t bytes) override {
    write(destination, source, bytes, CL_NON_BLOCKING);
  }

  void download_async(void* destination, Place source, std::size_t bytes) override {
    read(destination, source, bytes, CL_NON_BLOCKING);
  }

  void copy(Place destination, Place source, std::size_t bytes) override {
    if (bytes > 0) {
      BRAZE_CL_CALL(clEnqueueCopyBuffer, queue(), buffer_of(source).handle(),
                    buffer_of(destination).handle(), source.offset, destination.offset, bytes, 0,
                    nullptr, nullptr);
    }
  }

  void zero(Place destination, std::size_t bytes) override {
    if (const cl_uchar pattern = 0; bytes > 0) {
      BRAZE_CL_CALL(clEnqueueFillBuffer, queue(), buffer_of(destination).handle(), &pattern,
                    sizeof pattern, destination.offset, bytes, 0, nullptr, nullptr);
    }
  }

  std::unique_ptr<device::Event> record() override {
    cl_event marker = nullptr;
    BRAZE_CL_CALL(clEnqueueMarkerWithWaitList, queue(), 0, nullptr, &marker);
    auto event = std::make_unique<Event>(marker);

    // Another queue could otherwise wait for ever for work that this one has not sent off.
    BRAZE_CL_CALL(clFlush, queue());
    return event;
  }

  void wait(device::Event& event) override {
    cl_event handle = static_cast<Event&>(event).handle();
    BRAZE_CL_CALL(clEnqueueBarrierWithWaitList, queue(), 1, &handle, nullptr);
  }

  void synchronize() override { BRAZE_CL_CALL(clFinish, queue()); }

  void* native_handle() const override { return queue(); }

 private:
  cl_command_queue queue() const { return queue_.get(); }

  void write(Place destination, const void* source, std::size_t bytes, cl_bool blocking) {
    if (bytes > 0) {
      BRAZE_CL_CALL(clEnqueueWriteBuffer, queue(), buffer_of(destination).handle(), blocking,
                    destination.offset, bytes, source, 0, nullptr, nullptr);
    }
  }

  void read(void* destination, Place source, std::size_t bytes, cl_bool blocking) {
    if (bytes > 0) {
      BRAZE_CL_CALL(clEnqueueReadBuffer, queue(), buffer_of(source).handle(), blocking,
                    source.offset, bytes, destination, 0, nullptr, nullptr);
    }
  }

  std::shared_ptr<const Context> context_;
  Owned<cl_command_queue> queue_;
};

}  // namespace

std::shared_ptr<device::Stream> make_stream(std::shared_ptr<const Context> context) {
  return std::make_shared<Stream>(std::move(context));
}

}  // namespace braze::opencl
