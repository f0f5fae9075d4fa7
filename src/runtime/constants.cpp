#include "runtime/constants.h"

#include <algorithm>
#include <cstdint>

#include "base/overloaded.h"
#include "base/private_copy.h"
#include "plan/codec.h"

namespace braze::runtime {

namespace {

SharedBytes interleaved(const std::vector<SharedBytes>& operands, std::size_t runs) {
  std::size_t total = 0;
  std::ranges::for_each(operands, [&](const SharedBytes& data) { total += data.bytes.size(); });

  std::string bytes;
  bytes.reserve(total);
  for (std::size_t run = 0; run < runs; ++run) {
    for (const auto& [owner, own] : operands) {
      bytes += own.substr(run * (own.size() / runs), own.size() / runs);
    }
  }
  return SharedBytes::own(std::move(bytes));
}

}  // namespace

template <typename Make>
std::shared_ptr<device::Buffer> Constants::shared(const std::vector<SharedBytes>& operands,
                                                  std::string work, Make make) {
  Key key;
  key.second = std::move(work);
  for (const auto& [owner, bytes] : operands) {
    key.first.emplace_back(bytes.data(), bytes.size());
  }
  std::shared_ptr<device::Buffer> buffer = buffers_[key].lock();
  if (buffer) {
    return buffer;
  }

  buffer = make();
  if (buffer) {
    if (buffer->address() != operands[0].bytes.data()) {
      std::ranges::for_each(operands, [](const SharedBytes& data) { release_pages(data); });
    }
    // The buffer holds on to the data, whose address would otherwise be free to name other data.
    using Holder = std::pair<decltype(buffer), std::vector<SharedBytes>>;
    buffer = {std::make_shared<Holder>(buffer, operands), buffer.get()};
    buffers_[key] = buffer;
  }
  return buffer;
}

void Constants::share(plan::Plan& plan) {
  std::erase_if(owners_, [](const auto& known) { return known.second.use_count() <= 1; });
  for (plan::Buffer& buffer : plan.buffers) {
    const auto& [owner, bytes] = buffer.data;
    if (!bytes.empty() && !is_mapped(buffer.data)) {
      const auto known = owners_.try_emplace({bytes.size(), bytes}, owner).first;
      buffer.data = {known->second, known->first.second};
    }
  }
}

std::shared_ptr<device::Buffer> Constants::place(const SharedBytes& data) {
  device::Device& device = context_.device();
  const std::string_view bytes = data.bytes;
  if (device.target().is_cpu() && reinterpret_cast<std::uintptr_t>(bytes.data()) % 16 == 0) {
    return device.wrap(const_cast<char*>(bytes.data()), bytes.size(), data.owner);
  }
  auto buffer = device.allocate_constant(bytes.size());
  if (!bytes.empty()) {
    device.default_stream().upload({buffer.get()}, bytes.data(), bytes.size());
  }
  return buffer;
}

std::shared_ptr<device::Buffer> Constants::upload(const SharedBytes& data) {
  return shared({data}, "", [&] { return place(data); });
}

std::shared_ptr<device::Buffer> Constants::load(const plan::LoadStep& step,
                                                const plan::Plan& plan) {
  std::vector<SharedBytes> operands;
  for (const plan::BufferId id : step.operands) {
    operands.push_back(plan.buffers[id].data);
  }

  return shared(operands, plan::encode(step.work), [&] {
    return match(
        step.work,
        [&](const Packing& packing) {
          device::Library* library = context_.library(packing.library);
          return library != nullptr ? library->pack(packing.operation, operands[0].bytes.data())
                                    : nullptr;
        },
        [&](const plan::LoadStep::Interleaving& interleaving) {
          return place(interleaved(operands, interleaving.runs));
        });
  });
}

}  // namespace braze::runtime
