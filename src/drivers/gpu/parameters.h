// A launch's numbers and arguments as the driver takes them.
#pragma once

#include <array>
#include <forward_list>
#include <vector>

#include "device/device.h"
#include "drivers/gpu/gpu.h"
#include "drivers/gpu/tensor_map.h"

namespace braze::gpu {

/// The array of pointers to values that the driver takes. A usual launch allocates nothing.
class Parameters {
 public:
  /// The context must be current.
  Parameters(const Gpu& gpu, std::span<const device::Argument> arguments) {
    Address* addresses = few_addresses_.data();
    if (arguments.size() > few) {
      many_addresses_.resize(arguments.size());
      many_pointers_.resize(arguments.size());
      addresses = many_addresses_.data();
    }

    void** pointers = data();
    std::size_t maps = 0;
    for (std::size_t index = 0; index < arguments.size(); ++index) {
      const device::Argument& argument = arguments[index];
      if (argument.map != nullptr) {
        EncodedMap& map = maps < few_maps_.size() ? few_maps_[maps++] : many_maps_.emplace_front();
        encode(gpu, *argument.map, address_of(argument.place), map);
        pointers[index] = &map;
      } else if (argument.place.buffer != nullptr) {
        addresses[index] = address_of(argument.place);
        pointers[index] = &addresses[index];
      } else {
        pointers[index] = const_cast<void*>(argument.value);
      }
    }
  }

  void** data() { return many_pointers_.empty() ? few_pointers_.data() : many_pointers_.data(); }

 private:
  static constexpr std::size_t few = 64;

  std::array<EncodedMap, 8> few_maps_;
  std::array<Address, few> few_addresses_;
  std::array<void*, few> few_pointers_;
  std::forward_list<EncodedMap> many_maps_;
  std::vector<Address> many_addresses_;
  std::vector<void*> many_pointers_;
};

/// A number that does not fit becomes one that the driver refuses, rather than wrapping round.
inline unsigned narrow(std::int64_t number) {
  return number < 0 || number > UINT32_MAX ? UINT32_MAX : static_cast<unsigned>(number);
}

}  // namespace braze::gpu
