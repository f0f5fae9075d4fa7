// SYCL devices, through oneAPI's run-time compiler, device memory and in-order queues.
//
// A binary is the SPIR-V that the run-time compiler makes, so a cached kernel loads without it.
#include <braze/plugin.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <span>
#include <stdexcept>
#include <string>
#include <sycl/sycl.hpp>
#include <vector>

namespace {

namespace oneapi = sycl::ext::oneapi::experimental;
using Bundle = sycl::kernel_bundle<sycl::bundle_state::executable>;

struct Device {
  sycl::device device;
  sycl::context context;
  std::string description;
  std::string compiler_version;
};

struct Module {
  const Device& owner;
  Bundle bundle;
  std::mutex mutex;
  std::map<std::string, sycl::kernel> kernels;
};

struct Refusal : std::runtime_error {
  Refusal(braze_status status, const std::string& message)
      : std::runtime_error(message), status(status) {}

  braze_status status;
};

thread_local std::string error_message;

template <typename Action>
braze_status guarded(Action action, braze_status otherwise = BRAZE_DEVICE_ERROR) {
  try {
    action();
    return BRAZE_OK;
  } catch (const Refusal& refusal) {
    error_message = refusal.what();
    return refusal.status;
  } catch (const std::exception& error) {
    error_message = error.what();
    return otherwise;
  }
}

/// Those that can do all that we ask, GPUs first.
const std::vector<sycl::device>& usable_devices() {
  static const auto* const list = [] {
    auto devices = sycl::device::get_devices();
    std::erase_if(devices, [](sycl::device device) {
      return !device.has(sycl::aspect::usm_device_allocations) ||
             !device.has(sycl::aspect::queue_profiling) ||
             !device.ext_oneapi_can_build(oneapi::source_language::sycl) ||
             !device.ext_oneapi_can_build(oneapi::source_language::spirv);
    });
    std::ranges::stable_partition(devices, &sycl::device::is_gpu);
    return new std::vector(std::move(devices));
  }();
  return *list;
}

braze_status count_devices(std::int32_t* count) {
  return guarded([&] { *count = usable_devices().size(); }, BRAZE_UNAVAILABLE);
}

braze_status open_device(std::int32_t index, braze_device_info* info, void** handle) {
  return guarded([&] {
    using namespace sycl::info;
    const sycl::device chosen = usable_devices().at(index);
    auto* const opened = new Device{
        chosen, sycl::context(chosen), chosen.get_info<device::name>(),
        chosen.get_info<device::driver_version>() + " " + std::to_string(__SYCL_COMPILER_VERSION)};

    // Processors allow groups of thousands, which only multiply the variants to compile.
    const int threads = std::min<std::size_t>(chosen.get_info<device::max_work_group_size>(), 1024);
    *info = {
        .description = opened->description.c_str(),
        .architecture = "sycl",
        .compiler_version = opened->compiler_version.c_str(),
        .dialect = BRAZE_DIALECT_SYCL,
        .compute_units = static_cast<std::int32_t>(chosen.get_info<device::max_compute_units>()),
        .max_unit_threads = threads,
        .max_block_threads = threads,
        .warp_size = 1,
        // The compiler takes it that a thread's index in the grid fits an int.
        .max_grid = {INT32_MAX / threads, 65535, 65535},
        .shared_bytes = static_cast<std::int64_t>(chosen.get_info<device::local_mem_size>()),
        .cache_bytes = static_cast<std::int64_t>(chosen.get_info<device::global_mem_cache_size>()),
        .has_f64 = chosen.has(sycl::aspect::fp64)};
    *handle = opened;
  });
}

braze_status allocate(void* handle, std::size_t bytes, void** address) {
  return guarded([&] {
    const Device& owner = *static_cast<Device*>(handle);
    *address = sycl::aligned_alloc_device(256, bytes, owner.device, owner.context);
    if (*address == nullptr) {
      throw Refusal(BRAZE_OUT_OF_MEMORY, "the device has no room");
    }
  });
}

void release(void* handle, void* address) {
  guarded([&] { sycl::free(address, static_cast<Device*>(handle)->context); });
}

braze_status compile(void* handle, const braze_source* source, braze_binary_sink sink, void* user) {
  const auto action = [&] {
    const braze_compile_options& given = source->options;
    oneapi::include_files headers;
    for (const auto& [name, text] : std::span(given.headers, given.header_count)) {
      headers.add(name, text);
    }
    // SPIR-V alone would not tell which arguments had been dropped.
    std::vector<std::string> flags = {"-fno-sycl-dead-args-optimization"};
    flags.insert(flags.end(), given.flags, given.flags + given.flag_count);

    std::string log;
    auto text = oneapi::create_kernel_bundle_from_source(static_cast<Device*>(handle)->context,
                                                         oneapi::source_language::sycl,
                                                         source->text, oneapi::properties{headers});
    const Bundle bundle = oneapi::build(
        text, oneapi::properties{oneapi::build_options(flags), oneapi::save_log(&log)});
    if (const auto images = std::distance(bundle.begin(), bundle.end()); images != 1) {
      throw Refusal(
          BRAZE_COMPILE_ERROR,
          "a source must make one device image, but this one makes " + std::to_string(images));
    }
    const std::vector<std::byte> code = bundle.begin()->ext_oneapi_get_backend_content();
    sink(user, code.data(), code.size(), log.c_str());
  };
  return guarded(action, BRAZE_COMPILE_ERROR);
}

braze_status load(void* handle, const void* binary, std::size_t bytes, void** module) {
  const auto action = [&] {
    if (!std::string_view(static_cast<const char*>(binary), bytes)
             .starts_with("\x03\x02\x23\x07")) {
      throw std::runtime_error("it is not SPIR-V");
    }
    const Device& owner = *static_cast<Device*>(handle);
    const auto* const first = static_cast<const std::byte*>(binary);
    auto code = oneapi::create_kernel_bundle_from_source(
        owner.context, oneapi::source_language::spirv, std::vector(first, first + bytes));
    *module = new Module{owner, oneapi::build(code)};
  };
  return guarded(action, BRAZE_COMPILE_ERROR);
}

braze_status find_kernel(void* handle, const char* name, braze_kernel_info* info, void** kernel) {
  return guarded([&] {
    Module& module = *static_cast<Module*>(handle);
    const std::string symbol = std::string("__sycl_kernel_") + name;
    const std::scoped_lock lock(module.mutex);
    if (!module.bundle.ext_oneapi_has_kernel(symbol)) {
      throw Refusal(BRAZE_NOT_FOUND, "no extern \"C\" free-function kernel has that name");
    }
    sycl::kernel& found =
        module.kernels.emplace(symbol, module.bundle.ext_oneapi_get_kernel(symbol)).first->second;
    info->parameter_count = found.get_info<sycl::info::kernel::num_args>();
    info->resources.max_block_threads =
        found.get_info<sycl::info::kernel_device_specific::work_group_size>(module.owner.device);
    *kernel = &found;
  });
}

sycl::queue& queue_of(void* stream) {
  return *static_cast<sycl::queue*>(stream);
}

braze_status create_stream(void* handle, void** stream) {
  return guarded([&] {
    const Device& owner = *static_cast<Device*>(handle);
    const auto rethrow = [](const sycl::exception_list& errors) {
      std::ranges::for_each(errors, std::rethrow_exception);
    };
    *stream = new sycl::queue(
        owner.context, owner.device, rethrow,
        {sycl::property::queue::in_order(), sycl::property::queue::enable_profiling()});
  });
}

braze_status launch(void* stream, void* kernel, const braze_launch_info* how) {
  return guarded([&] {
    if (how->shared_bytes > 0) {
      throw Refusal(BRAZE_UNSUPPORTED, "a SYCL kernel must declare its own local memory");
    }
    // The last of SYCL's dimensions varies fastest.
    const sycl::range<3> groups(how->grid[2], how->grid[1], how->grid[0]);
    const sycl::range<3> group(how->block[2], how->block[1], how->block[0]);
    queue_of(stream).submit([&](sycl::handler& handler) {
      for (std::size_t index = 0; index < how->count; ++index) {
        if (how->is_buffer[index] != 0) {
          handler.set_arg(index, *static_cast<char* const*>(how->values[index]));
        } else {
          handler.set_arg(index, oneapi::raw_kernel_arg(how->values[index], how->sizes[index]));
        }
      }
      handler.parallel_for(sycl::nd_range<3>(groups * group, group),
                           *static_cast<sycl::kernel*>(kernel));
    });
  });
}

braze_status copy(void* stream, void* destination, const void* source, std::size_t bytes) {
  return guarded([&] { queue_of(stream).memcpy(destination, source, bytes); });
}

braze_status zero(void* stream, void* destination, std::size_t bytes) {
  return guarded([&] { queue_of(stream).memset(destination, 0, bytes); });
}

braze_status synchronize(void* stream) {
  return guarded([&] { queue_of(stream).wait_and_throw(); });
}

sycl::event& event_of(void* event) {
  return *static_cast<sycl::event*>(event);
}

braze_status record(void* stream, void** event) {
  return guarded([&] { *event = new sycl::event(oneapi::submit_profiling_tag(queue_of(stream))); });
}

braze_status wait_for_event(void* event) {
  return guarded([&] { event_of(event).wait_and_throw(); });
}

braze_status seconds_between(void* start, void* end, double* seconds) {
  return guarded([&] {
    using Time = sycl::info::event_profiling::command_end;
    *seconds = 1e-9 * static_cast<std::int64_t>(event_of(end).get_profiling_info<Time>() -
                                                event_of(start).get_profiling_info<Time>());
  });
}

braze_status wait_in_stream(void* stream, void* event) {
  return guarded([&] { queue_of(stream).ext_oneapi_submit_barrier({event_of(event)}); });
}

template <typename Object>
void destroy(void* object) {
  delete static_cast<Object*>(object);
}

}  // namespace

const braze_plugin* braze_plugin_entry(std::uint32_t /*version*/) {
  static const braze_plugin table = {.version = BRAZE_PLUGIN_VERSION,
                                     .name = "sycl",
                                     .last_error = [] { return error_message.c_str(); },
                                     .count_devices = count_devices,
                                     .open = open_device,
                                     .allocate = allocate,
                                     .free = release,
                                     .compile = compile,
                                     .load = load,
                                     .unload = destroy<Module>,
                                     .find_kernel = find_kernel,
                                     .create_stream = create_stream,
                                     .destroy_stream = destroy<sycl::queue>,
                                     .launch = launch,
                                     .upload = copy,
                                     .download = copy,
                                     .copy = copy,
                                     .zero = zero,
                                     .synchronize = synchronize,
                                     .record = record,
                                     .destroy_event = destroy<sycl::event>,
                                     .wait_for_event = wait_for_event,
                                     .seconds_between = seconds_between,
                                     .wait_in_stream = wait_in_stream};
  return &table;
}
