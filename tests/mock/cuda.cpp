// What is NVIDIA's own: an H100's limits, cubins, PTX and the calls that HIP lacks.
#include <elf.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <map>
#include <span>
#include <string_view>

#include "drivers/cuda/cuda_api.h"
#include "mock.h"

namespace braze::mock {
namespace {

template <typename T>
T read(const char* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

/// A kernel's .nv.info section is a list of records: a format, an attribute, two bytes of value or
/// of length, and then in format 4 that many bytes.
std::vector<std::size_t> parameter_sizes(std::string_view section) {
  constexpr char sized_format = 4;
  constexpr char parameter_attribute = 0x17;
  std::vector<std::size_t> sizes;
  while (!section.empty()) {
    if (section[1] == parameter_attribute) {
      const std::size_t position = read<std::uint16_t>(&section[8]);
      sizes.resize(std::max(sizes.size(), position + 1));
      sizes[position] = read<std::uint32_t>(&section[12]) >> 18;
    }
    section.remove_prefix(4 + (section[0] == sized_format ? read<std::uint16_t>(&section[2]) : 0));
  }
  return sizes;
}

std::vector<Kernel> kernels_in_cubin(const char* image) {
  const auto elf = read<Elf64_Ehdr>(image);
  const auto section = [&](int index) {
    return read<Elf64_Shdr>(image + elf.e_shoff + index * sizeof(Elf64_Shdr));
  };

  std::vector<Kernel> kernels;
  for (int index = 0; index < elf.e_shnum; ++index) {
    const Elf64_Shdr header = section(index);
    const std::string name = image + section(elf.e_shstrndx).sh_offset + header.sh_name;
    if (constexpr std::string_view prefix = ".nv.info."; name.starts_with(prefix)) {
      kernels.push_back({name.substr(prefix.size()),
                         parameter_sizes({image + header.sh_offset, header.sh_size})});
    }
  }
  return kernels;
}

/// Only those with no parameters are described rightly.
std::vector<Kernel> kernels_in_ptx(std::string_view text) {
  constexpr std::string_view marker = ".entry ";
  std::vector<Kernel> kernels;
  for (std::size_t at = 0; (at = text.find(marker)) != text.npos;) {
    text.remove_prefix(at + marker.size());
    kernels.push_back({std::string(text.substr(0, text.find('(')))});
  }
  return kernels;
}

Kernel& kernel_of(FunctionHandle function) {
  return *reinterpret_cast<Kernel*>(function);
}

}  // namespace

std::vector<Kernel> kernels_in(const char* image) {
  return std::string_view(image).starts_with(ELFMAG) ? kernels_in_cubin(image)
                                                     : kernels_in_ptx(image);
}

int attribute_of_device(int which) {
  using namespace cuda;
  const std::map<int, int> values = {{device_block_threads, 1024},
                                     {device_block_x, 1024},
                                     {device_block_y, 1024},
                                     {device_block_z, 64},
                                     {device_grid_x, INT32_MAX},
                                     {device_grid_y, 65535},
                                     {device_grid_z, 65535},
                                     {device_warp_size, 32},
                                     {device_units, controls().units},
                                     {device_cache_bytes, 50 << 20},
                                     {device_unit_threads, 2048},
                                     {device_major, controls().capability / 10},
                                     {device_minor, controls().capability % 10},
                                     {device_unit_shared, 228 << 10},
                                     {device_unit_registers, 65536},
                                     {device_block_shared, 227 << 10},
                                     {device_unit_blocks, 32},
                                     {device_has_clusters, controls().capability >= 90}};
  return values.contains(which) ? values.at(which) : -1;
}

BRAZE_NVIDIA_FUNCTIONS(MOCK_EXPORT)
BRAZE_CUDA_FUNCTIONS(MOCK_EXPORT)
// NVRTC asks for the driver's private functions, to reach a cache of its own.
MOCK_EXPORT(get_export_table, cuGetExportTable, Result(const void**, const void*))

Result get_export_table(const void** table, const void* /*id*/) {
  *table = nullptr;
  return error_invalid_value;
}

Result get_version(int* version) {
  *version = controls().driver_version;
  return success;
}

Result get_error_name(Result result, const char** name) {
  *name = name_of_error(result);
  return success;
}

Result get_error_string(Result /*result*/, const char** text) {
  *text = text_of_errors;
  return success;
}

Result largest_cluster(int* blocks, FunctionHandle function, const LaunchConfig* config) {
  *blocks = controls().cluster_blocks;
  return config->shared_bytes <= kernel_of(function).dynamic_shared_limit ? success
                                                                          : error_invalid_value;
}

Result function_set_attribute(FunctionHandle function, int which, int value) {
  if (which != function_dynamic_shared_limit ||
      value > attribute_of_device(cuda::device_block_shared)) {
    return error_invalid_value;
  }
  kernel_of(function).dynamic_shared_limit = value;
  return success;
}

Result launch_with_attributes(const LaunchConfig* config, FunctionHandle function,
                              void** parameters, void** /*extra*/) {
  std::array<unsigned, 3> cluster = {1, 1, 1};
  for (const LaunchAttribute& attribute : std::span(config->attributes, config->attribute_count)) {
    if (attribute.id == launch_cluster_extents) {
      cluster = {attribute.value[0], attribute.value[1], attribute.value[2]};
    } else if (attribute.id != programmatic_launch) {
      return error_invalid_value;
    }
  }
  return queue_launch({.grid = std::to_array(config->grid),
                       .block = std::to_array(config->block),
                       .cluster = cluster,
                       .shared_bytes = config->shared_bytes,
                       .stream = config->stream,
                       .arguments = arguments_of(function, parameters),
                       .function = function});
}

/// It refuses only what is unaligned or empty.
Result encode_tiled_map(EncodedMap* encoded, int type, unsigned rank, Address address,
                        const std::uint64_t* extents, const std::uint64_t* strides,
                        const unsigned* box, const unsigned* steps, int /*interleave*/, int swizzle,
                        int /*promotion*/, int /*fill*/) {
  if (reinterpret_cast<std::uintptr_t>(encoded) % 64 != 0 || address % 16 != 0 ||
      std::count(extents, extents + rank, 0) > 0 ||
      std::any_of(strides, strides + rank - 1, [](auto bytes) { return bytes % 16 != 0; })) {
    return error_invalid_value;
  }

  Map& map = *reinterpret_cast<Map*>(&(*encoded = {}));
  map.address = address;
  map.type = type;
  map.swizzle = swizzle;
  std::copy_n(extents, rank, map.extents.begin());
  std::copy_n(strides, rank - 1, map.stride_bytes.begin());
  std::copy_n(box, rank, map.box.begin());
  std::copy_n(steps, rank, map.steps.begin());
  return success;
}

Result encode_im2col_map(EncodedMap* encoded, int type, unsigned rank, Address address,
                         const std::uint64_t* extents, const std::uint64_t* strides,
                         const int* lower, const int* upper, unsigned channels, unsigned pixels,
                         const unsigned* steps, int interleave, int swizzle, int promotion,
                         int fill) {
  const std::array<unsigned, 5> box = {channels, pixels};
  const Result result = encode_tiled_map(encoded, type, rank, address, extents, strides, box.data(),
                                         steps, interleave, swizzle, promotion, fill);
  Map& map = *reinterpret_cast<Map*>(encoded);
  std::copy_n(lower, rank - 2, map.lower.begin());
  std::copy_n(upper, rank - 2, map.upper.begin());
  return result;
}

Result begin_capture(StreamHandle stream, int mode) {
  static std::atomic<std::uint64_t> count = 0;
  capture = new Graph{.id = ++count, .stream = stream, .mode = mode};
  ++controls().graphs;
  ++controls().captures;
  return success;
}

Result end_capture(StreamHandle /*stream*/, GraphHandle* graph) {
  Graph* const captured = capture.exchange(nullptr);
  *graph = reinterpret_cast<GraphHandle>(captured);
  return captured->is_spoilt ? error_capture_invalidated : success;
}

Result graph_create(GraphHandle* graph, unsigned /*flags*/) {
  *graph = reinterpret_cast<GraphHandle>(new Graph);
  ++controls().graphs;
  return success;
}

Result graph_add_kernel(NodeHandle* node, GraphHandle handle, const NodeHandle* after,
                        std::size_t count, const KernelNode* wanted) {
  Graph& graph = *reinterpret_cast<Graph*>(handle);
  if (count > 0 && *after != graph.latest) {
    return error_invalid_value;
  }
  graph.loose_launches += count == 0 && graph.latest != nullptr ? 1 : 0;
  *node = graph.latest = &graph.launches.emplace_back(
      Launch{.grid = std::to_array(wanted->grid),
             .block = std::to_array(wanted->block),
             .cluster = {1, 1, 1},
             .shared_bytes = wanted->shared_bytes,
             .arguments = arguments_of(wanted->function, wanted->parameters),
             .function = wanted->function});
  return success;
}

Result graph_add_edges(GraphHandle handle, const NodeHandle* from, const NodeHandle* to,
                       const Edge* edge, std::size_t /*count*/) {
  Graph& graph = *reinterpret_cast<Graph*>(handle);
  if (*to != graph.latest || *from != &*std::next(graph.launches.rbegin())) {
    return error_invalid_value;
  }
  --graph.loose_launches;
  controls().programmatic_edges += edge->type == edge_programmatic ? 1 : 0;
  return success;
}

Result node_set_attribute(NodeHandle node, int which, const unsigned* value) {
  static_cast<Launch*>(const_cast<void*>(node))->cluster = {value[0], value[1], value[2]};
  return which == launch_cluster_extents ? success : error_invalid_value;
}

Result graph_destroy(GraphHandle graph) {
  delete reinterpret_cast<Graph*>(graph);
  --controls().graphs;
  return success;
}

/// A replay is its graph.
Result replay_create(ReplayHandle* replay, GraphHandle graph, unsigned long long /*flags*/) {
  *replay = reinterpret_cast<ReplayHandle>(graph);
  return reinterpret_cast<Graph*>(graph)->loose_launches == 0 ? success : error_invalid_value;
}

Result replay_destroy(ReplayHandle /*replay*/) {
  return success;
}

Result replay_update(ReplayHandle replay, NodeHandle node, const KernelNode* wanted) {
  for (Launch& launch : reinterpret_cast<Graph*>(replay)->launches) {
    if (&launch == node && launch.function == wanted->function) {
      launch.grid = std::to_array(wanted->grid);
      launch.arguments = arguments_of(wanted->function, wanted->parameters);
      ++controls().updates;
      return success;
    }
  }
  return error_invalid_value;
}

Result replay_launch(ReplayHandle replay, StreamHandle stream) {
  ++controls().replays;
  for (Launch launch : reinterpret_cast<Graph*>(replay)->launches) {
    launch.stream = stream;
    if (const Result result = queue_launch(launch); result != success) {
      return result;
    }
  }
  return success;
}

Result function_get_parameter(FunctionHandle function, std::size_t index, std::size_t* /*offset*/,
                              std::size_t* size) {
  const std::vector<std::size_t>& sizes = kernel_of(function).parameter_sizes;
  *size = index < sizes.size() ? sizes[index] : 0;
  return index < sizes.size() ? success : error_invalid_value;
}

Result function_get_name(const char** name, FunctionHandle function) {
  *name = kernel_of(function).name.c_str();
  return success;
}

Result module_count_functions(unsigned* count, ModuleHandle module) {
  *count = reinterpret_cast<Module*>(module)->kernels.size();
  return success;
}

Result module_list_functions(FunctionHandle* functions, unsigned /*count*/, ModuleHandle module) {
  for (Kernel& kernel : reinterpret_cast<Module*>(module)->kernels) {
    *functions++ = reinterpret_cast<FunctionHandle>(&kernel);
  }
  return success;
}

}  // namespace braze::mock
