#include "base/tensor_map.h"

#include <array>
#include <string>

#include "base/error.h"

namespace braze {
namespace {

using Map = TensorMap<std::int64_t>;

// The limits are those that cuda.h gives for cuTensorMapEncodeTiled and cuTensorMapEncodeIm2col.
constexpr std::int64_t alignment = 16;
constexpr std::int64_t max_extent = std::int64_t{1} << 32;
constexpr std::int64_t max_stride_bytes = (std::int64_t{1} << 40) - alignment;
constexpr int max_box_extent = 256;
constexpr int max_box_pixels = 1024;
constexpr int max_step = 8;
/// By the number of axes that have an offset.
constexpr std::array<std::int64_t, 4> max_corner = {0, 32767, 127, 15};

void check_range(const std::string& what, std::int64_t value, std::int64_t least,
                 std::int64_t most) {
  if (value < least || value > most) {
    fail_argument("a tensor map's {} is {}, but must be from {} to {}", what, value, least, most);
  }
}

void check_count(const char* what, std::size_t given, std::size_t wanted) {
  if (given != wanted) {
    fail_argument("a tensor map's {} must have {} numbers, not {}", what, wanted, given);
  }
}

std::string along(const char* what, const Map& map, std::size_t axis) {
  return format("{} along axis {}", what, map.extents.size() - 1 - axis);
}

void check_tensor(const Map& map, std::uintptr_t address) {
  const std::int64_t element = size_of(map.type);
  if (const auto past = (address + map.offset * element) % alignment; past != 0) {
    fail_argument(
        "a tensor map's first element must be aligned to {} bytes, but lies {} past such a place",
        alignment, past);
  }

  check_count("strides", map.strides.size(), map.extents.size() - 1);
  for (std::size_t axis = 0; axis < map.extents.size(); ++axis) {
    check_range(along("extent", map, axis), map.extents[axis], 1, max_extent);
    // The stride of a single element is never used.
    if (axis == 0 || map.extents[axis] == 1) {
      continue;
    }
    const std::int64_t stride = map.strides[axis - 1];
    check_range(along("stride", map, axis), stride, 0, max_stride_bytes / element);
    if (stride * element % alignment != 0) {
      fail_argument("a tensor map's {} is {} bytes, but must be a multiple of {}",
                    along("stride", map, axis), stride * element, alignment);
    }
  }
}

void check_box(const Map& map) {
  check_count("box", map.box.size(), map.window ? 2 : map.extents.size());
  for (std::size_t axis = 0; axis < map.box.size(); ++axis) {
    if (map.window && axis == 1) {
      check_range("number of pixels in a box", map.box[axis], 1, max_box_pixels);
    } else {
      check_range(along("box", map, axis), map.box[axis], 1, max_box_extent);
    }
  }

  const std::int64_t row_bytes = map.box[0] * size_of(map.type);
  if (row_bytes % alignment != 0) {
    fail_argument("a row of a tensor map's box has {} bytes, but must have a multiple of {}",
                  row_bytes, alignment);
  }
  if (map.swizzle != 0 && map.swizzle != 32 && map.swizzle != 64 && map.swizzle != 128) {
    fail_argument("a tensor map's swizzle is {} bytes, but must be 0, 32, 64 or 128", map.swizzle);
  }
  if (map.swizzle != 0 && row_bytes > map.swizzle) {
    fail_argument("a row of a tensor map's box has {} bytes, which is more than its swizzle's {}",
                  row_bytes, map.swizzle);
  }
}

void check_window(const Map& map) {
  const std::size_t count = map.extents.size() - 2;
  check_count("lower corner", map.window->lower.size(), count);
  check_count("upper corner", map.window->upper.size(), count);
  for (std::size_t index = 0; index < count; ++index) {
    const std::int64_t most = max_corner[count];
    const std::int64_t lower = map.window->lower[index];
    const std::int64_t upper = map.window->upper[index];
    check_range(along("lower corner", map, index + 1), lower, -most - 1, most);
    check_range(along("upper corner", map, index + 1), upper, -most - 1, most);
    if (map.extents[index + 1] + upper <= lower) {
      fail_argument("a tensor map's {} leave no pixel", along("corners", map, index + 1));
    }
  }
}

}  // namespace

void check_tensor_map(const Map& map, std::uintptr_t address) {
  check_range("number of axes", std::ssize(map.extents), map.window ? 3 : 1, max_tensor_map_rank);
  check_tensor(map, address);
  check_box(map);
  if (!map.steps.empty()) {
    check_count("steps", map.steps.size(), map.extents.size());
  }
  for (std::size_t axis = 0; axis < map.steps.size(); ++axis) {
    check_range(along("step", map, axis), map.steps[axis], 1, max_step);
  }
  if (map.window) {
    check_window(map);
  }
}

}  // namespace braze
