#include "drivers/opencl/buffer.h"

#include <algorithm>

#include "base/error.h"

namespace braze::opencl {

Buffer::Buffer(std::shared_ptr<const Context> context, std::size_t bytes)
    : context_(std::move(context)), bytes_(bytes) {
  // OpenCL has no empty buffers.
  cl_int status = CL_SUCCESS;
  memory_.reset(api().clCreateBuffer(context_->handle(), CL_MEM_READ_WRITE,
                                     std::max<std::size_t>(bytes, 1), nullptr, &status));
  if (status == CL_SUCCESS) {
    return;
  }

  // NVIDIA's driver takes more than the largest size that it reports, so we do not ask first.
  const auto largest = context_->fact<cl_ulong>(CL_DEVICE_MAX_MEM_ALLOC_SIZE);
  if (bytes > largest) {
    fail(ErrorKind::out_of_memory, "cannot allocate {} bytes on {}, whose largest buffer has {}",
         bytes, context_->name(), largest);
  }
  check(status, braze::format("clCreateBuffer for {} bytes on {}", bytes, context_->name()));
}

Owned<cl_mem> Buffer::rest(std::size_t offset) const {
  const std::size_t alignment = context_->fact<cl_uint>(CL_DEVICE_MEM_BASE_ADDR_ALIGN) / 8;
  if (offset % alignment != 0) {
    fail(ErrorKind::unsupported,
         "a kernel's argument starts {} bytes into its buffer, but {} takes only multiples of {}",
         offset, context_->name(), alignment);
  }

  const cl_buffer_region region = {offset, bytes_ - offset};
  return BRAZE_CL_CREATE(clCreateSubBuffer, handle(), 0, CL_BUFFER_CREATE_TYPE_REGION, &region);
}

}  // namespace braze::opencl
