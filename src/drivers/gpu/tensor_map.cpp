#include "drivers/gpu/tensor_map.h"

#include <algorithm>
#include <array>

#include "base/error.h"

namespace braze::gpu {
namespace {

static_assert(sizeof(EncodedMap) == tensor_map_bytes);

/// From sm_100 on, a map with this bit must be of a tensor of at least so many bytes, but older
/// drivers set it for smaller ones too. CUTLASS and Triton clear it for those as well.
constexpr int large_tensor_bit = 85;
constexpr std::uint64_t least_large_bytes = 128 << 10;

/// A copy needs only the size, but one that adds to memory needs the type.
int type_code(DType type) {
  switch (type) {
    case i32:
      return map_of_i32;
    case u32:
      return map_of_u32;
    case i64:
      return map_of_i64;
    case u64:
      return map_of_u64;
    case f16:
      return map_of_f16;
    case bf16:
      return map_of_bf16;
    case f32:
      return map_of_f32;
    case f64:
      return map_of_f64;
    default:
      return size_of(type) == 1 ? map_of_u8 : map_of_u16;
  }
}

int swizzle_code(int bytes) {
  return bytes == 128  ? map_swizzled_in_128
         : bytes == 64 ? map_swizzled_in_64
         : bytes == 32 ? map_swizzled_in_32
                       : map_not_swizzled;
}

template <typename Number, typename Given>
std::array<Number, max_tensor_map_rank> padded(const std::vector<Given>& given, Number rest = 0) {
  std::array<Number, max_tensor_map_rank> numbers;
  numbers.fill(rest);
  std::copy_n(given.begin(), std::min(given.size(), numbers.size()), numbers.begin());
  return numbers;
}

}  // namespace

void encode(const Gpu& gpu, const TensorMap<std::int64_t>& map, Address address,
            EncodedMap& encoded) {
  const std::size_t element = size_of(map.type);
  const unsigned rank = map.extents.size();
  const auto extents = padded<std::uint64_t>(map.extents);
  auto strides = padded<std::uint64_t>(map.strides);
  for (std::size_t axis = 1; axis < max_tensor_map_rank; ++axis) {
    // The driver wants even the stride of a single element aligned.
    strides[axis - 1] *= extents[axis] > 1 ? element : 0;
  }
  const auto box = padded<unsigned>(map.box);
  const auto steps = padded<unsigned>(map.steps, 1);
  const Address first = address + map.offset * element;

  const Api& api = gpu.api();
  const int type = type_code(map.type);
  const int swizzle = swizzle_code(map.swizzle);
  const Result result =
      map.window ? api.encode_im2col_map(&encoded, type, rank, first, extents.data(),
                                         strides.data(), padded<int>(map.window->lower).data(),
                                         padded<int>(map.window->upper).data(), box[0], box[1],
                                         steps.data(), map_not_interleaved, swizzle,
                                         map_fetches_256_bytes, map_fills_with_zeros)
                 : api.encode_tiled_map(&encoded, type, rank, first, extents.data(), strides.data(),
                                        box.data(), steps.data(), map_not_interleaved, swizzle,
                                        map_fetches_256_bytes, map_fills_with_zeros);
  if (result != success) {
    // The driver does not say what it refuses.
    check_tensor_map(map, address);
    gpu.check(result, format("encode a tensor map of {}[{}] with a box of [{}], innermost first",
                             map.type, join(map.extents), join(map.box)));
  }

  std::uint64_t span = extents[0] * element;
  for (std::size_t axis = 1; axis < rank; ++axis) {
    span += (extents[axis] - 1) * strides[axis - 1];
  }
  if (api.overstates_small_maps && span < least_large_bytes) {
    encoded.opaque[large_tensor_bit / 64] &= ~(std::uint64_t{1} << large_tensor_bit % 64);
  }
}

}  // namespace braze::gpu
