// Libraries that answer to the names of NVIDIA's driver and of the HIP runtime, with two devices.
//
// They refuse a handle outside its context, and put a stream's work off until something waits for
// it, so that a missing wait gives a wrong result. The CUDA one reads real cubins and only notes
// launches, in graphs too. The HIP one runs kernels on the host. A call that a capture forbids
// spoils it.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <functional>
#include <list>
#include <memory>
#include <string>
#include <vector>

#include "drivers/gpu/api.h"

/// Declares a function under our name for it, and exports it under the vendor's.
#define MOCK_EXPORT(name, symbol, ...)                                                          \
  extern "C" __attribute__((visibility("default"))) std::type_identity_t<__VA_ARGS__> name asm( \
      #symbol);
#define MOCK_EXPORT_HIP(name, cuda, hip, ...) MOCK_EXPORT(name, hip, __VA_ARGS__)

namespace braze::mock {

using namespace gpu;

struct Launch {
  std::array<unsigned, 3> grid;
  std::array<unsigned, 3> block;
  std::array<unsigned, 3> cluster;
  unsigned shared_bytes;
  StreamHandle stream;
  int device;
  std::vector<std::string> arguments;
  FunctionHandle function = nullptr;

  bool operator==(const Launch&) const = default;
};

/// The bytes of an encoded tensor map.
struct Map {
  Address address;
  std::array<std::uint64_t, 5> extents;
  std::array<std::uint64_t, 4> stride_bytes;
  std::array<std::uint16_t, 5> box;
  std::array<std::uint8_t, 5> steps;
  std::array<std::int16_t, 3> lower;
  std::array<std::int16_t, 3> upper;
  std::uint8_t type;
  std::uint8_t swizzle;
};
static_assert(sizeof(Map) <= sizeof(EncodedMap));

/// What a test sets, and what it reads back.
struct Controls {
  int driver_version = 13000;
  int capability = 90;
  int units = 132;
  int cluster_blocks = 8;
  Result init_result = success;
  std::size_t memory_bytes = std::size_t{1} << 32;
  /// This and `loads` leave out what Braze has written in PTX itself.
  int loads_to_reject = 0;
  bool takes_ptx = true;
  /// Once set, every call that needs a context returns it.
  Result fault = success;

  int inits = 0;
  int contexts = 0;
  int allocations = 0;
  int loads = 0;
  std::size_t bytes_in_use = 0;
  std::string last_image;
  Launch last_launch{};
  /// Of a graph's too, when it is replayed.
  std::function<void(const Launch&)> on_launch;
  int replays = 0;
  int updates = 0;
  int captures = 0;
  int programmatic_edges = 0;
  /// Those that exist.
  int graphs = 0;
};

__attribute__((visibility("default"))) Controls& controls();

// What differs between the two libraries.

struct Kernel {
  std::string name;
  std::vector<std::size_t> parameter_sizes;
  /// Returns whether it finished.
  std::function<bool(const Launch&)> run;
  int device = 0;
  int dynamic_shared_limit = 48 << 10;
};

/// None if the image is not valid.
std::vector<Kernel> kernels_in(const char* image);
/// Negative if there is no such attribute.
int attribute_of_device(int which);

inline constexpr Result error_capture_unsupported = 900;
inline constexpr Result error_capture_invalidated = 901;

const char* name_of_error(Result result);
inline constexpr const char* text_of_errors = "the mock refuses";

struct Module {
  std::vector<Kernel> kernels;
};

/// A graph has only launches, and runs them in order.
struct Graph {
  std::uint64_t id = 0;
  std::vector<std::shared_ptr<void>> held;
  std::list<Launch> launches;
  NodeHandle latest = nullptr;
  /// Those that no edge orders after the one before.
  int loose_launches = 0;

  /// While it is being captured.
  StreamHandle stream = nullptr;
  int mode = 0;
  bool is_spoilt = false;
};

/// What the launches of its stream go to instead. There is one at a time.
inline std::atomic<Graph*> capture = nullptr;

std::vector<std::string> arguments_of(FunctionHandle function, void** parameters);
Result queue_launch(Launch launch);

}  // namespace braze::mock
