// The C API: errors, devices, streams and tensors.
#include <new>

#include "api/jit/c_boundary.h"
#include "base/dtype.h"
#include "braze/cache.h"
#include "braze/options.h"
#include "braze/stats.h"

using namespace braze;
using namespace braze::c;

namespace {

static_assert(BRAZE_INTERNAL_ERROR ==
              BRAZE_INVALID_ARGUMENT + static_cast<int>(ErrorKind::internal));
static_assert(BRAZE_F8E5M2 == static_cast<int>(f8e5m2));

thread_local std::string last_error;

Stream stream_on(const braze_device* device, const braze_stream* stream) {
  if (stream == nullptr) {
    return unwrap(device).default_stream();
  }
  if (stream->value.device() != unwrap(device)) {
    fail_argument("the stream is on {}, not on {}", stream->value.device().name(),
                  unwrap(device).name());
  }
  return stream->value;
}

Extents extents_from(const std::int64_t* values, std::size_t rank) {
  if (rank > max_rank) {
    fail_argument("the rank is {}, but a tensor has at most {} axes", rank, max_rank);
  }
  return array(values, rank, "the shape");
}

const Tensor& of_size(const braze_tensor* handle, std::size_t bytes) {
  const Tensor& tensor = unwrap(handle);
  if (bytes != tensor.byte_count()) {
    fail_argument("a tensor of {}{} has {} bytes, not {}", tensor.dtype(), tensor.shape(),
                  tensor.byte_count(), bytes);
  }
  return tensor;
}

}  // namespace

DType braze::c::dtype_from(braze_dtype dtype) {
  if (dtype < 0 || dtype >= std::ssize(all_dtypes)) {
    fail_argument("{} is not a braze_dtype", dtype);
  }
  return static_cast<DType>(dtype);
}

braze_status braze::c::record_failure() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    last_error = error.what();
    return static_cast<braze_status>(BRAZE_INVALID_ARGUMENT + static_cast<int>(error.kind()));
  } catch (const std::bad_alloc&) {
    last_error = "out of memory";
    return BRAZE_OUT_OF_MEMORY;
  } catch (const std::exception& error) {
    last_error = error.what();
  } catch (...) {
    last_error = "an unknown exception";
  }
  return BRAZE_INTERNAL_ERROR;
}

const char* braze_last_error() {
  return last_error.c_str();
}

int32_t braze_c_api_version() {
  return BRAZE_C_API_VERSION;
}

braze_stats braze_get_stats() {
  const Stats now = stats();
  return {now.compiles, now.cache_hits, now.launches, now.compile_waits};
}

braze_status braze_cache_configure(const char* folder, uint64_t limit_bytes) {
  return guarded([&] {
    Options changed = options();
    changed.cache_dir = folder != nullptr ? folder : changed.cache_dir;
    changed.cache_size = limit_bytes;
    set_options(changed);
  });
}

braze_status braze_cache_clear() {
  return guarded(clear_cache);
}

braze_status braze_cache_get_usage(uint64_t* entries, uint64_t* bytes) {
  return guarded([&] {
    required(bytes, "the place for the bytes");
    const CacheUsage usage = cache_usage();
    *required(entries, "the place for the entries") = usage.entries;
    *bytes = usage.bytes;
  });
}

braze_status braze_load_plugin(const char* path) {
  return guarded([&] { load_plugin(required(path, "the path")); });
}

braze_status braze_list_devices(braze_name_visitor visit, void* user) {
  return guarded([&] {
    for (const Device& device : devices()) {
      required(visit, "the visitor")(device.name().c_str(), user);
    }
  });
}

braze_status braze_list_backends(braze_backend_visitor visit, void* user) {
  return guarded([&] {
    required(visit, "the visitor");
    for (const Backend& backend : backends()) {
      const char* const name = backend.name.c_str();
      visit(name, nullptr, backend.devices.empty() ? 0 : 1, backend.problem.c_str(), user);
      for (const auto& [library, found, detail] : backend.libraries) {
        visit(name, library.c_str(), found ? 1 : 0, detail.c_str(), user);
      }
    }
  });
}

braze_status braze_device_open(const char* name, braze_device** device) {
  return guarded([&] {
    jit::Context& context = Access::context(name != nullptr ? Device::open(name) : Device::best());
    *required(device, "the place for the device") = reinterpret_cast<braze_device*>(&context);
  });
}

const char* braze_device_name(const braze_device* device) {
  return device != nullptr ? unwrap(device).name().c_str() : nullptr;
}

braze_status braze_stream_create(braze_device* device, braze_stream** stream) {
  return create(stream, [&] { return unwrap(device).create_stream(); });
}

braze_status braze_stream_wrap(braze_device* device, void* native_handle, braze_stream** stream) {
  return create(stream, [&] { return unwrap(device).wrap_stream(native_handle); });
}

void* braze_stream_native_handle(const braze_stream* stream) {
  return stream != nullptr ? stream->value.native_handle() : nullptr;
}

braze_status braze_stream_synchronize(braze_device* device, braze_stream* stream) {
  return guarded([&] { stream_on(device, stream).synchronize(); });
}

braze_status braze_stream_record(braze_device* device, braze_stream* stream, braze_event** event) {
  return create(event, [&] { return stream_on(device, stream).record(); });
}

braze_status braze_stream_wait(braze_device* device, braze_stream* stream,
                               const braze_event* event) {
  return guarded([&] { stream_on(device, stream).wait(unwrap(event)); });
}

void braze_stream_release(braze_stream* stream) {
  delete stream;
}

braze_status braze_event_wait(const braze_event* event) {
  return guarded([&] { unwrap(event).wait(); });
}

braze_status braze_event_seconds(const braze_event* start, const braze_event* end,
                                 double* seconds) {
  return guarded([&] {
    *required(seconds, "the place for the time") = unwrap(end).seconds_since(unwrap(start));
  });
}

void braze_event_release(braze_event* event) {
  delete event;
}

braze_status braze_tensor_create(braze_device* device, braze_stream* stream, braze_dtype dtype,
                                 size_t rank, const int64_t* shape, const void* elements,
                                 braze_tensor** tensor) {
  return create(tensor, [&] {
    Tensor made =
        Tensor::empty(stream_on(device, stream), dtype_from(dtype), extents_from(shape, rank));
    if (elements != nullptr) {
      made.write(elements);
    }
    return made;
  });
}

braze_status braze_tensor_wrap(braze_device* device, braze_stream* stream, braze_dtype dtype,
                               size_t rank, const int64_t* shape, const int64_t* strides,
                               void* data, braze_tensor** tensor) {
  return create(tensor, [&] {
    return Tensor::wrap(stream_on(device, stream), dtype_from(dtype), extents_from(shape, rank),
                        data, extents_from(strides, strides != nullptr ? rank : 0));
  });
}

braze_status braze_tensor_create_pinned(braze_device* device, braze_dtype dtype, size_t rank,
                                        const int64_t* shape, braze_tensor** tensor) {
  return create(tensor, [&] {
    const DType type = dtype_from(dtype);
    const Extents sizes = extents_from(shape, rank);
    const std::shared_ptr<void> memory = unwrap(device).allocate_pinned(dense_bytes(type, sizes));
    return Tensor::wrap(Device::open("cpu"), type, sizes, memory.get(), {}, memory);
  });
}

braze_status braze_tensor_copy(const braze_tensor* source, braze_device* device,
                               braze_stream* stream, braze_tensor** copy) {
  return create(copy, [&] { return unwrap(source).copy_to(stream_on(device, stream)); });
}

braze_status braze_tensor_get_info(const braze_tensor* tensor, braze_tensor_info* info) {
  return guarded([&] {
    const Tensor& value = unwrap(tensor);
    *required(info, "the place for the information") = {
        .dtype = static_cast<braze_dtype>(value.dtype()),
        .rank = value.shape().size(),
        .shape = value.shape().data(),
        .strides = value.strides().data(),
        .data = value.data(),
        .bytes = value.byte_count()};
  });
}

braze_status braze_tensor_read(const braze_tensor* tensor, void* destination, size_t bytes) {
  return guarded([&] { of_size(tensor, bytes).read(destination); });
}

braze_status braze_tensor_write(braze_tensor* tensor, const void* source, size_t bytes) {
  return guarded([&] { of_size(tensor, bytes).write(source); });
}

braze_status braze_tensor_read_async(const braze_tensor* tensor, void* destination, size_t bytes) {
  return guarded([&] { of_size(tensor, bytes).read_async(destination); });
}

braze_status braze_tensor_write_async(braze_tensor* tensor, const void* source, size_t bytes) {
  return guarded([&] { of_size(tensor, bytes).write_async(source); });
}

braze_status braze_tensor_wait(const braze_tensor* tensor) {
  return guarded([&] { unwrap(tensor).wait(); });
}

void braze_tensor_release(braze_tensor* tensor) {
  delete tensor;
}
