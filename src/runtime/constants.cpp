#include "runtime/constants.h"

#include <algorithm>
#include <cstdint>

#include "base/format.h"
#include "base/overloaded.h"
#include "base/private_copy.h"
#include "runtime/launch_list.h"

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
  if (buffer->address() != operands[0].bytes.data()) {
    std::ranges::for_each(operands, [](const SharedBytes& data) { release_pages(data); });
  }
  // The buffer holds on to the data, whose address would otherwise be free to name other data.
  using Holder = std::pair<decltype(buffer), std::vector<SharedBytes>>;
  buffer = {std::make_shared<Holder>(buffer, operands), buffer.get()};
  buffers_[key] = buffer;
  return buffer;
}

void Constants::share(plan::Plan& plan) {
  // Comparisons read the known bytes, which must not go meanwhile.
  std::vector<std::shared_ptr<const void>> alive;
  std::erase_if(owners_,
                [&](const auto& known) { return !alive.emplace_back(known.second.lock()); });
  for (plan::Buffer& buffer : plan.buffers) {
    const auto& [owner, bytes] = buffer.data;
    if (!bytes.empty() && !is_mapped(buffer.data)) {
      const auto known = owners_.try_emplace({bytes.size(), bytes}, owner).first;
      buffer.data = {known->second.lock(), known->first.second};
      release_pages(buffer.data);
    }
  }
}

std::shared_ptr<device::Buffer> Constants::place(const SharedBytes& data, std::size_t alignment) {
  device::Device& device = context_.device();
  const std::string_view bytes = data.bytes;
  if (device.target().is_cpu() && reinterpret_cast<std::uintptr_t>(bytes.data()) % alignment == 0) {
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

std::shared_ptr<device::Buffer> Constants::compute(const Loaded& kernel, const plan::Buffer& result,
                                                   const std::vector<SharedBytes>& operands) {
  device::Device& device = context_.device();
  std::vector buffers = {device.allocate_constant(result.count.value() * size_of(result.type))};
  std::vector<Location> locations = {{.constant = buffers[0].get(), .type = result.type}};
  for (const SharedBytes& data : operands) {
    locations.push_back({.constant = buffers.emplace_back(place(data, 1)).get()});
  }

  const auto& code = std::get<plan::Code::Launch>(kernel.code.commands[0]);
  std::vector<KernelLaunch::Size> sizes;
  sizes.reserve(code.sizes.size());
  for (const auto& [size, type] : code.sizes) {
    sizes.push_back({size.value(), size_of(type)});
  }
  const device::LaunchShape shape = {.grid = {code.blocks.value(), 1, 1},
                                     .block = {code.threads, 1, 1},
                                     .shared_bytes = code.shared_bytes};
  if (shape.grid[0] > 0) {
    LaunchList list;
    list.commands = {KernelLaunch{&code, kernel.functions[0].get(), shape, locations, sizes}};
    list.run(device, device.default_stream(), {});
  }
  return buffers[0];
}

std::shared_ptr<device::Buffer> Constants::load(const plan::LoadStep& step, const plan::Plan& plan,
                                                const Variant* kernel) {
  std::vector<SharedBytes> operands;
  for (const plan::BufferId id : step.operands) {
    operands.push_back(plan.buffers[id].data);
  }

  return match(
      step.work,
      [&](const plan::LoadStep::Interleaving& work) {
        return shared(operands, format("{} runs", work.runs),
                      [&] { return place(interleaved(operands, work.runs)); });
      },
      [&](const plan::LoadStep::Launch& work) {
        return shared(operands, work.description, [&] {
          return compute(kernel->loaded(), plan.buffers[step.result], operands);
        });
      });
}

}  // namespace braze::runtime
