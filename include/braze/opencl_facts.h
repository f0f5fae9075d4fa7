// What an OpenCL device says of itself. braze/opencl.h has the functions that take these.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace braze::opencl {

enum class Family { other, adreno, mali, intel, amd, nvidia };

/// How much of shared virtual memory a device has. Each level includes those before it.
enum class Svm { none, coarse_buffer, fine_buffer, fine_system };

/// What holds a tensor's elements.
enum class Storage {
  buffer,
  image,  ///< Two-dimensional and RGBA: f32 or f16 of shape [height, width, 4].
  svm,    ///< Shared virtual memory: the tensor's data() is its address.
};

struct Facts {
  std::string platform;
  std::string name;
  std::string driver;
  /// 120 for OpenCL 1.2.
  int version = 0;
  bool is_gpu = false;

  Family family = Family::other;
  /// Of an Adreno or a Mali: "740", "G78"; and "7xx", "Valhall". Empty if it is not known.
  std::string model;
  std::string generation;

  int compute_units = 0;
  int clock_mhz = 0;
  std::uint64_t memory_bytes = 0;
  std::uint64_t cache_bytes = 0;
  std::uint64_t cache_line_bytes = 0;
  std::uint64_t local_memory_bytes = 0;
  std::uint64_t max_allocation_bytes = 0;
  /// The host and the device use the same memory.
  bool unified_memory = false;

  std::int64_t max_group_items = 0;
  std::array<std::int64_t, 3> max_group_extents{};

  /// In pixels; 0 without images.
  std::int64_t max_image_width = 0;
  std::int64_t max_image_height = 0;
  /// What the rows of an image that views a buffer are a multiple of, in pixels; 0 without views.
  std::int64_t image_pitch_alignment = 0;

  bool has_f16 = false;
  bool has_f64 = false;
  bool has_spirv = false;
  Svm svm = Svm::none;
  std::vector<std::string> extensions;

  bool has_extension(std::string_view extension) const;
};

std::string to_string(Family family);
std::string to_string(Storage storage);

}  // namespace braze::opencl
