// A tensor as NVIDIA's tensor memory accelerator (TMA) sees it, in numbers for a driver or in
// expressions for the compiler. A kernel takes one as 128 opaque bytes that are aligned to 64.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "braze/dtype.h"

namespace braze {

inline constexpr std::size_t tensor_map_bytes = 128;
inline constexpr std::size_t max_tensor_map_rank = 5;

/// Every list has the innermost axis first. Elements that are out of bounds read as zeros, and are
/// not written.
template <typename Size>
struct TensorMap {
  /// For im2col mode: the corners of the box of pixels, as offsets from the first pixel and from
  /// the last. The axes are the channels, 1 to 3 that have an offset each, and the batch.
  struct Window {
    std::vector<Size> lower;
    std::vector<Size> upper;

    bool operator==(const Window&) const = default;
  };

  DType type = u8;
  /// Elements from the start of the buffer.
  Size offset = 0;
  /// None may be 0.
  std::vector<Size> extents;
  /// In elements, of all axes but the innermost, which is dense.
  std::vector<Size> strides;
  /// What one copy moves: an extent for each axis, or with a window, the channels and the pixels.
  std::vector<int> box;
  /// The bytes of shared memory within which its 16-byte chunks are permuted: 0, 32, 64 or 128.
  int swizzle = 0;
  /// A copy takes every so many elements along each axis. Empty if it takes all.
  std::vector<int> steps = {};
  std::optional<Window> window = std::nullopt;

  bool operator==(const TensorMap&) const = default;

  /// With each size passed through `convert`, in the order of the members.
  template <typename Convert>
  auto map(Convert convert) const {
    using Converted = decltype(convert(offset));
    const auto each = [&](const std::vector<Size>& sizes) {
      std::vector<Converted> converted;
      converted.reserve(sizes.size());
      for (const Size& size : sizes) {
        converted.push_back(convert(size));
      }
      return converted;
    };

    TensorMap<Converted> result{type, convert(offset), each(extents), each(strides),
                                box,  swizzle,         steps};
    if (window) {
      result.window = {each(window->lower), each(window->upper)};
    }
    return result;
  }
};

/// Throws, naming the alignment or extent, if the hardware would refuse the map of a buffer that
/// starts at this address. The message counts axes from the outermost, as tensors do.
void check_tensor_map(const TensorMap<std::int64_t>& map, std::uintptr_t address);

}  // namespace braze
