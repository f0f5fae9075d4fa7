// A launch's numbers and arguments as the driver takes them.
#pragma once

#include <array>
#include <vector>

#include "device/device.h"
#include "drivers/gpu/gpu.h"

namespace braze::gpu {

/// The array of pointers to values that the driver takes. A usual launch allocates nothing.
class Parameters {
 public:
  explicit Parameters(std::span<const device::Argument> arguments) {
    Address* addresses = few_addresses_.data();
    if (arguments.size() > few) {
      many_addresses_.resize(arguments.size());
      many_pointers_.resize(arguments.size());
      addresses = many_addresses_.data();
    }

    void** pointers = data();
    for (std::size_t index = 0; index < arguments.size(); ++index) {
      if (const device::Argument& argument = arguments[index]; argument.place.buffer != nullptr) {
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

  std::array<Address, few> few_addresses_;
  std::array<void*, few> few_pointers_;
  std::vector<Address> many_addresses_;
  std::vector<void*> many_pointers_;
};

/// A number that does not fit becomes one that the driver refuses, rather than wrapping round.
inline unsigned narrow(std::int64_t number) {
  return number < 0 || number > UINT32_MAX ? UINT32_MAX : static_cast<unsigned>(number);
}

}  // namespace braze::gpu
