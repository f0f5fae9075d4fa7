// The C API: compiling, launching and tuning kernels.
#include <algorithm>

#include "api/jit/c_boundary.h"
#include "braze/tune.h"
#include "jit/launch_shape.h"

using namespace braze;
using namespace braze::c;

CompileOptions braze::c::options_from(const braze_compile_options* given) {
  CompileOptions options;
  if (given != nullptr) {
    for (const char* flag : array(given->flags, given->flag_count, "the list of flags")) {
      options.flags.emplace_back(required(flag, "a flag"));
    }
    for (const auto& [name, text] :
         array(given->headers, given->header_count, "the list of headers")) {
      options.headers[required(name, "a header's name")] = required(text, "a header's text");
    }
  }
  return options;
}

namespace {

/// No value has this size, so it marks one that is a braze_tensor_map.
constexpr std::size_t size_of_map = SIZE_MAX;

Dim3 dim3(const int64_t (&extents)[3]) {
  return {extents[0], extents[1], extents[2]};
}

Launch coverage_from(const braze_launch& given) {
  const auto [x, y, z] = given.extents;
  switch (given.coverage) {
    case BRAZE_ELEMENTS:
      return elements(x, y, z);
    case BRAZE_GRID_STRIDE:
      return grid_stride(x, y, z);
    case BRAZE_GRID:
      return grid({x, y, z}, dim3(given.block));
    default:
      fail_argument("{} is not a launch's coverage", given.coverage);
  }
}

Launch launch_from(const braze_launch& given) {
  Launch launch = coverage_from(given)
                      .per_thread(dim3(given.per_thread))
                      .cluster(dim3(given.cluster))
                      .shared_bytes(given.shared_bytes);
  if (dim3(given.block) != Dim3(0, 0, 0)) {
    launch = launch.block(dim3(given.block));
  }
  return given.stream != nullptr ? launch.on(given.stream->value) : launch;
}

std::vector<Argument> arguments_from(const braze_argument* given, std::size_t count) {
  std::vector<Argument> arguments;
  arguments.reserve(count);
  for (const auto& [tensor, value, size] : array(given, count, "the list of arguments")) {
    if (tensor == nullptr && size == size_of_map) {
      arguments.emplace_back(
          static_cast<const braze_tensor_map*>(required(value, "a tensor map"))->value);
    } else {
      arguments.push_back(tensor != nullptr ? Argument(tensor->value) : Argument(value, size));
    }
  }
  return arguments;
}

Argument with_type(const Argument& argument, braze_dtype given) {
  if (argument.tensor() != nullptr || given == BRAZE_UNTYPED) {
    return argument;
  }
  const DType type = dtype_from(given);
  if (argument.size() != size_of(type)) {
    fail_argument("a value of {} bytes cannot be of type {}", argument.size(), type);
  }
  return {type, argument.value()};
}

std::span<const braze_parameter> parameters_of(const braze_tune_options& options) {
  return array(options.parameters, options.parameter_count, "the list of parameters");
}

std::vector<std::int64_t> values_of(const braze_tune_options& options, const Parameters& chosen) {
  std::vector<std::int64_t> values;
  for (const braze_parameter& parameter : parameters_of(options)) {
    values.push_back(chosen.at(parameter.name));
  }
  return values;
}

TuneOptions tune_options_from(const braze_tune_options& given) {
  if (given.mode < BRAZE_TUNE_OFF || given.mode > BRAZE_TUNE_EXHAUSTIVE) {
    fail_argument("{} is not a mode of tuning", given.mode);
  }
  TuneOptions options{.mode = static_cast<Tune>(given.mode)};
  for (const braze_parameter& parameter : parameters_of(given)) {
    const std::span values = array(parameter.values, parameter.count, "a parameter's values");
    options.parameters[required(parameter.name, "a parameter's name")].assign(values.begin(),
                                                                              values.end());
  }
  if (given.tolerance != 0) {
    options.tolerance = given.tolerance;
  }
  if (given.progress != nullptr) {
    options.progress = [&given](const Trial& trial) {
      const int64_t block[] = {trial.block.x, trial.block.y, trial.block.z};
      given.progress(values_of(given, trial.parameters).data(), block, trial.seconds,
                     trial.problem.c_str(), given.user);
    };
  }
  return options;
}

braze_launch adjusted(braze_launch launch, const braze_tune_options& options,
                      const Parameters& chosen) {
  if (options.adjust != nullptr) {
    options.adjust(&launch, values_of(options, chosen).data(), options.user);
  }
  return launch;
}

}  // namespace

braze_status braze_kernel_compile(braze_device* device, const char* source, const char* entry,
                                  const braze_compile_options* options, braze_kernel** kernel) {
  return create(kernel, [&] {
    return unwrap(device).compile(required(source, "the source"), required(entry, "the entry"),
                                  options_from(options));
  });
}

braze_status braze_kernel_compile_file(braze_device* device, const char* path, const char* entry,
                                       const braze_compile_options* options,
                                       braze_kernel** kernel) {
  return create(kernel, [&] {
    return unwrap(device).compile_file(required(path, "the path"), required(entry, "the entry"),
                                       options_from(options));
  });
}

braze_status braze_kernel_load_binary(braze_device* device, const void* binary, size_t bytes,
                                      const char* symbol, braze_kernel** kernel) {
  return create(kernel, [&] {
    const std::string image(static_cast<const char*>(required(binary, "the binary")), bytes);
    return unwrap(device).load_binary(image, required(symbol, "the symbol"));
  });
}

void braze_kernel_release(braze_kernel* kernel) {
  delete kernel;
}

braze_status braze_kernel_get_resources(const braze_kernel* kernel, braze_resources* resources) {
  return guarded([&] {
    const Resources used = unwrap(kernel).resources();
    *required(resources, "the place for the resources") = {
        used.registers, used.local_bytes, used.shared_bytes, used.max_block_threads};
  });
}

const char* braze_kernel_log(const braze_kernel* kernel) {
  return kernel != nullptr ? kernel->value.log().c_str() : nullptr;
}

braze_status braze_kernel_get_configuration(const braze_kernel* kernel, const braze_launch* launch,
                                            braze_configuration* configuration) {
  return guarded([&] {
    const auto [grid, block, occupancy] =
        unwrap(kernel).configuration(launch_from(*required(launch, "the launch")));
    *required(configuration, "the place for the configuration") = {
        {grid.x, grid.y, grid.z}, {block.x, block.y, block.z}, occupancy};
  });
}

braze_launch braze_elements(int64_t x, int64_t y, int64_t z) {
  return {.coverage = BRAZE_ELEMENTS,
          .extents = {x, y, z},
          .per_thread = {1, 1, 1},
          .cluster = {1, 1, 1}};
}

braze_status braze_tensor_map_create(const braze_tensor* tensor,
                                     const braze_tensor_map_options* options,
                                     braze_tensor_map** map) {
  return create(map, [&] {
    const auto& [box, swizzle, steps, lower, upper] = *required(options, "the map's options");
    const auto list = [](const int* first, std::size_t count) {
      return std::vector<int>(first, first + (first != nullptr ? count : 0));
    };
    const std::size_t rank = unwrap(tensor).shape().size();
    const std::size_t inner = std::max<std::size_t>(rank, 2) - 2;
    const bool has_corners = lower != nullptr || upper != nullptr;
    return MappedTensor(unwrap(tensor),
                        {list(required(box, "the box"), has_corners ? 2 : rank), swizzle,
                         list(steps, rank), list(lower, inner), list(upper, inner)});
  });
}

void braze_tensor_map_release(braze_tensor_map* map) {
  delete map;
}

braze_argument braze_tensor_map_argument(const braze_tensor_map* map) {
  return {.value = map, .size = size_of_map};
}

braze_status braze_kernel_launch(const braze_kernel* kernel, const braze_launch* launch,
                                 const braze_argument* arguments, size_t count) {
  return guarded([&] {
    unwrap(kernel).launch_with(launch_from(*required(launch, "the launch")),
                               arguments_from(arguments, count));
  });
}

braze_status braze_kernel_launch_typed(const braze_kernel* kernel, const braze_launch* launch,
                                       const braze_argument* arguments, const braze_dtype* types,
                                       size_t count) {
  return guarded([&] {
    std::vector<Argument> typed = arguments_from(arguments, count);
    std::ranges::transform(typed, array(types, count, "the list of types"), typed.begin(),
                           with_type);
    unwrap(kernel).launch_with(launch_from(*required(launch, "the launch")), typed);
  });
}

braze_status braze_kernel_tune(const braze_kernel* kernel, braze_launch* launch,
                               const braze_argument* arguments, size_t count,
                               const braze_tune_options* options, braze_kernel** winner) {
  return create(winner, [&] {
    required(launch, "the launch");
    required(options, "the tuning options");
    const Tuned tuned = tune(
        unwrap(kernel),
        [&](const Parameters& chosen) { return launch_from(adjusted(*launch, *options, chosen)); },
        arguments_from(arguments, count), tune_options_from(*options));

    *launch = adjusted(*launch, *options, tuned.parameters);
    std::ranges::copy(Access::work(tuned.launch).block.value_or(jit::Triple{}), launch->block);
    return tuned.kernel;
  });
}

braze_status braze_pool_add(braze_device* device, const char* name, const braze_kernel* kernel) {
  return guarded([&] { unwrap(device).kernels().add(required(name, "the name"), unwrap(kernel)); });
}

braze_status braze_pool_get(braze_device* device, const char* name, braze_kernel** kernel) {
  return create(kernel, [&] { return unwrap(device).kernels().get(required(name, "the name")); });
}

braze_status braze_pool_list(braze_device* device, braze_name_visitor visit, void* user) {
  return guarded([&] {
    for (const std::string& name : unwrap(device).kernels().names()) {
      required(visit, "the visitor")(name.c_str(), user);
    }
  });
}

braze_status braze_pool_remove(braze_device* device, const char* name) {
  return guarded([&] { unwrap(device).kernels().remove(required(name, "the name")); });
}
