#pragma once

#include <map>
#include <memory>
#include <tuple>

#include "base/file.h"
#include "device/device.h"

namespace braze::runtime {

/// A program's constants on its device. Its plans share one copy of each.
class Constants {
 public:
  explicit Constants(device::Device& device) : device_(device) {}

  /// Ready for any stream once the default one has been synchronized.
  std::shared_ptr<device::Buffer> upload(const SharedBytes& data);
  /// As the b of `product`, in the layout that the library prefers. Null if it has none.
  std::shared_ptr<device::Buffer> pack(const SharedBytes& data, const device::Matmul& product);

 private:
  /// The data's address and size, and for packed weights their type, k and whether transposed.
  using Key = std::tuple<const void*, std::size_t, DType, std::int64_t, bool>;

  template <typename Make>
  std::shared_ptr<device::Buffer> shared(const Key& key, const SharedBytes& data, Make make);

  device::Device& device_;
  std::map<Key, std::weak_ptr<device::Buffer>> buffers_;
};

}  // namespace braze::runtime
