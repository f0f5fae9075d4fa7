#include "runtime/constants.h"

#include <cstdint>

#include "base/mapped_pages.h"

namespace braze::runtime {

template <typename Make>
std::shared_ptr<device::Buffer> Constants::shared(const Key& key, const SharedBytes& data,
                                                  Make make) {
  std::shared_ptr<device::Buffer> buffer = buffers_[key].lock();
  if (buffer) {
    return buffer;
  }

  buffer = make();
  if (buffer) {
    if (buffer->address() != data.bytes.data()) {
      release_pages(data);
    }
    // The buffer holds on to the data, whose address would otherwise be free to name other data.
    buffer = {std::make_shared<std::pair<decltype(buffer), SharedBytes>>(buffer, data),
              buffer.get()};
    buffers_[key] = buffer;
  }
  return buffer;
}

std::shared_ptr<device::Buffer> Constants::upload(const SharedBytes& data) {
  const std::string_view bytes = data.bytes;
  return shared({bytes.data(), bytes.size(), u8, 0, false}, data, [&] {
    if (device_.target().is_cpu() && reinterpret_cast<std::uintptr_t>(bytes.data()) % 16 == 0) {
      return device_.wrap(const_cast<char*>(bytes.data()), bytes.size(), data.owner);
    }
    auto buffer = device_.allocate(bytes.size(), device_.default_stream());
    if (!bytes.empty()) {
      device_.default_stream().upload({buffer.get()}, bytes.data(), bytes.size());
    }
    return buffer;
  });
}

std::shared_ptr<device::Buffer> Constants::pack(const SharedBytes& data,
                                                const device::Matmul& product) {
  const std::string_view bytes = data.bytes;
  return shared({bytes.data(), bytes.size(), product.type, product.k, product.b_transposed}, data,
                [&] { return device_.pack_weights(product, bytes.data()); });
}

}  // namespace braze::runtime
