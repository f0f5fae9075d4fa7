// Matrix products in f32, through oneDNN.
#pragma once

#include <array>
#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "device/device.h"
#include "drivers/cpu/memory.h"
#include "drivers/cpu/onednn_api.h"

namespace braze::cpu {

/// Thread-safe. Every call returns when its work is done.
class OneDnn {
 public:
  /// As many as oneDNN's own cache holds by default, so that ours keeps no others alive.
  static constexpr std::size_t default_capacity = 1024;

  /// Keeps up to `capacity` primitives, dropping the one unused for longest. Throws `unavailable`.
  OneDnn(std::shared_ptr<Allocator> allocator, int threads,
         std::size_t capacity = default_capacity);

  void multiply(const device::Matmul& product);
  /// As Device::pack_weights. The layout depends on n and k alone.
  std::shared_ptr<device::Buffer> pack_weights(const device::Matmul& product, const void* b);

  /// oneDNN's name for the code that computes the product.
  std::string implementation(const device::Matmul& product);
  std::size_t cached_primitives();

 private:
  template <typename Object>
  using Owned = std::unique_ptr<Object, int (*)(Object*)>;

  struct Binding {
    int role;
    const dnnl::Layout* layout;
    void* address;
  };

  struct Prepared;
  using Key = std::array<std::int64_t, 7>;
  using Entry = std::pair<Key, std::shared_ptr<const Prepared>>;

  Owned<dnnl::Plan> plan(const dnnl::Layout& a, const dnnl::Layout& b, const dnnl::Layout& c) const;
  Owned<dnnl::Plan> packing_plan(const device::Matmul& product) const;
  std::shared_ptr<const Prepared> prepare(const device::Matmul& product) const;
  std::shared_ptr<const Prepared> find_or_prepare(const device::Matmul& product);
  void execute(const dnnl::Plan& plan, const dnnl::Primitive& primitive,
               std::initializer_list<Binding> bindings) const;

  std::shared_ptr<Allocator> allocator_;
  int threads_;
  std::size_t capacity_;
  Owned<dnnl::Engine> engine_;
  Owned<dnnl::Attributes> attributes_;

  std::mutex mutex_;
  /// The last used comes first.
  std::list<Entry> recent_;
  std::map<Key, std::list<Entry>::iterator> positions_;
};

/// Opens oneDNN, and says which version it is.
std::string describe_onednn();

}  // namespace braze::cpu
