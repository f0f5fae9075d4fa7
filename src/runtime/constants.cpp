#include "runtime/constants.h"

#include <algorithm>
#include <cstdint>

#include "base/format.h"
#include "base/overloaded.h"
#include "base/private_copy.h"
#include "runtime/launch_list.h"

namespace braze::runtime {

namespace {

using Shared = std::shared_ptr<device::Buffer>;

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

/// A CPU reads it where it lies, if that is aligned to so many bytes.
Shared place(device::Device& device, const SharedBytes& data, std::size_t alignment = 16) {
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

/// Runs a variant that has no sizes.
void launch(device::Device& device, const Loaded& variant, std::vector<Shared> buffers) {
  for (const sym::Expr& bytes : variant.code.scratch_bytes) {
    buffers.push_back(device.allocate_constant(bytes.value()));
  }

  auto function = variant.functions.begin();
  for (const plan::Code::Launch* code : variant.code.launches()) {
    std::vector<Location> locations;
    std::ranges::transform(code->buffers, std::back_inserter(locations), [&](int position) {
      return Location{.constant = buffers[position].get()};
    });
    std::vector<KernelLaunch::Size> sizes;
    sizes.reserve(code->sizes.size());
    for (const auto& [size, type] : code->sizes) {
      sizes.push_back({size.value(), size_of(type)});
    }
    const device::LaunchShape shape = {.grid = {code->blocks.value(), 1, 1},
                                       .block = {code->threads, 1, 1},
                                       .shared_bytes = code->shared_bytes};

    LaunchList list;
    list.commands = {KernelLaunch{code, (function++)->get(), shape, locations, sizes}};
    if (shape.grid[0] > 0) {
      list.run(device, device.default_stream(), {});
    }
  }
}

}  // namespace

/// Makes those of one plan's constants that its steps take and that no other plan has made.
class Constants::Loader {
 public:
  Loader(Constants& store, const plan::Plan& plan, std::span<const Variant* const> kernels)
      : store_(store), plan_(plan), sources_(plan.buffers.size()) {
    for (std::size_t i = 0; i < kernels.size(); ++i) {
      const plan::LoadStep& step = plan.load_steps[i];
      Key key;
      key.second = match(
          step.work, [](const Interleaving& work) { return format("{} runs", work.runs); },
          [](const plan::LoadStep::Launch& work) { return work.description; });
      Owners owners;
      for (const plan::BufferId id : step.operands) {
        Source& operand = source_of(id);
        ++operand.readers;
        key.first.emplace_back(operand.known, 0);
        owners.push_back(operand.origin);
      }
      Source& result = sources_[step.result] = find(std::move(key), std::move(owners));
      result.step = &step;
      result.kernel = kernels[i];
    }
  }

  Shared load(plan::BufferId id) {
    const Source& source = source_of(id);
    if (Shared buffer = source.known->buffer.lock()) {
      return buffer;
    }

    const Shared made = source.step != nullptr ? run(source) : upload(plan_.buffers[id].data);
    Shared buffer(std::make_shared<Owners>(Owners{source.origin, made}), made.get());
    source.known->buffer = buffer;
    return buffer;
  }

 private:
  using Interleaving = plan::LoadStep::Interleaving;
  using Owners = std::vector<std::shared_ptr<const void>>;

  struct Source {
    Known* known = nullptr;
    std::shared_ptr<const void> origin = nullptr;
    /// Null if it has data.
    const plan::LoadStep* step = nullptr;
    const Variant* kernel = nullptr;
    /// The load steps that have yet to read it, for which it is kept.
    int readers = 0;
    Shared kept = nullptr;
  };

  Source find(Key key, Owners operands) {
    Known& known = store_.known_[std::move(key)];
    std::shared_ptr<const void> origin = known.origin.lock();
    if (!origin) {
      known.origin = origin = std::make_shared<Owners>(std::move(operands));
    }
    return {&known, std::move(origin)};
  }

  Source& source_of(plan::BufferId id) {
    if (const auto& [owner, bytes] = plan_.buffers[id].data; sources_[id].known == nullptr) {
      sources_[id] = find({{{bytes.data(), bytes.size()}}, ""}, {owner});
    }
    return sources_[id];
  }

  Shared upload(const SharedBytes& data) {
    Shared buffer = place(device_, data);
    if (buffer->address() != data.bytes.data()) {
      release_pages(data);
    }
    return buffer;
  }

  Shared run(const Source& source) {
    const plan::LoadStep& step = *source.step;
    std::vector<SharedBytes> data;
    std::ranges::transform(step.operands, std::back_inserter(data),
                           [&](plan::BufferId id) { return plan_.buffers[id].data; });

    const auto* work = std::get_if<Interleaving>(&step.work);
    Shared result = work != nullptr ? place(device_, interleaved(data, work->runs))
                                    : compute(step, source.kernel->loaded());
    std::ranges::for_each(data, [](const SharedBytes& each) { release_pages(each); });
    return result;
  }

  Shared compute(const plan::LoadStep& step, const Loaded& kernel) {
    std::vector<Shared> buffers(1);
    for (const plan::BufferId id : step.operands) {
      Source& operand = sources_[id];
      buffers.push_back(operand.step != nullptr ? load(id)
                                                : place(device_, plan_.buffers[id].data, 1));
      operand.kept = operand.step != nullptr && --operand.readers > 0 ? buffers.back() : nullptr;
    }
    const plan::Buffer& result = plan_.buffers[step.result];
    buffers[0] = device_.allocate_constant(result.count.value() * size_of(result.type));
    launch(device_, kernel, buffers);
    return buffers[0];
  }

  Constants& store_;
  device::Device& device_ = store_.context_.device();
  const plan::Plan& plan_;
  /// For each buffer.
  std::vector<Source> sources_;
};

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

std::vector<Shared> Constants::load(const plan::Plan& plan,
                                    std::span<const Variant* const> kernels) {
  std::erase_if(known_, [](const auto& each) { return each.second.origin.expired(); });
  Loader loader(*this, plan, kernels);
  std::vector<Shared> loaded(plan.buffers.size());
  for (const plan::Step& step : plan.steps) {
    for (const plan::BufferId id : step.buffers) {
      if (plan.buffers[id].kind == plan::Buffer::Kind::constant && !loaded[id]) {
        loaded[id] = loader.load(id);
      }
    }
  }
  return loaded;
}

}  // namespace braze::runtime
