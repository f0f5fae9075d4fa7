#include "braze/tensor_map.h"

#include <iterator>

#include "api/jit/access.h"
#include "base/error.h"

namespace braze {
namespace {

constexpr int least_capability = 90;

template <typename Number, typename Numbers>
std::vector<Number> innermost_first(const Numbers& numbers) {
  return {std::make_reverse_iterator(numbers.end()), std::make_reverse_iterator(numbers.begin())};
}

TensorMap<std::int64_t> map_of(const Tensor& tensor, const TensorMapOptions& options) {
  TensorMap<std::int64_t> map{.type = tensor.dtype(),
                              .extents = innermost_first<std::int64_t>(tensor.shape()),
                              .strides = innermost_first<std::int64_t>(tensor.strides()),
                              .box = innermost_first<int>(options.box),
                              .swizzle = options.swizzle,
                              .steps = innermost_first<int>(options.steps)};
  if (!map.extents.empty()) {
    if (map.extents[0] > 1 && map.strides[0] != 1) {
      fail_argument("a tensor map's last axis has a stride of {} elements, but must be dense",
                    map.strides[0]);
    }
    map.strides.erase(map.strides.begin());
  }
  if (!options.lower_corner.empty() || !options.upper_corner.empty()) {
    map.window = {innermost_first<std::int64_t>(options.lower_corner),
                  innermost_first<std::int64_t>(options.upper_corner)};
  }
  return map;
}

}  // namespace

MappedTensor::MappedTensor(const Tensor& tensor, const TensorMapOptions& options)
    : tensor_(tensor), state_(std::make_shared<const State>(State{map_of(tensor, options)})) {
  const device::Device& device = Access::context(tensor.device()).device();
  const device::Target& target = device.target();
  if (target.dialect != device::Dialect::cuda || target.compute_capability < least_capability) {
    fail(ErrorKind::unsupported, "tensor maps need a CUDA device of sm_{} or later, but {} is {}",
         least_capability, device.name(), target.name);
  }
  check_tensor_map(*state_, reinterpret_cast<std::uintptr_t>(tensor.data()));
}

}  // namespace braze
