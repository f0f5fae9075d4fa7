#include "compiler/lower.h"

#include <algorithm>
#include <numeric>

#include "base/format.h"
#include "base/log.h"
#include "codegen/emit.h"
#include "loops/passes.h"
#include "loops/text.h"
#include "plan/codec.h"

namespace braze::compiler {
namespace {

using Launch = plan::Code::Launch;

/// It takes the first buffers, in order.
Launch launch_of(const loops::Kernel& kernel, device::Source source, const device::Target& target) {
  Launch launch{.source = std::move(source),
                .entry = kernel.name,
                .blocks = kernel.blocks,
                .threads = kernel.threads,
                .cluster = kernel.cluster,
                .shared_bytes = codegen::dynamic_shared_bytes(kernel, target),
                .buffers = std::vector<int>(std::ranges::count(kernel.buffers, loops::Space::global,
                                                               &loops::Buffer::space)),
                .is_dependent_launch = codegen::waits_for_earlier_kernels(target)};
  std::iota(launch.buffers.begin(), launch.buffers.end(), 0);
  for (const auto& [buffer, layout] : kernel.maps) {
    launch.maps.push_back({buffer, layout});
  }
  for (const loops::SizeArgument& size : kernel.sizes) {
    launch.sizes.emplace_back(size.value, size.type);
  }
  return launch;
}

Launch with_sizes(Launch launch, const sym::Substitution& values) {
  launch.blocks = substitute(launch.blocks, values);
  for (auto& [size, type] : launch.sizes) {
    size = substitute(size, values);
  }
  return launch;
}

std::optional<plan::Code> lower(std::vector<loops::Kernel> kernels, bool must_fit,
                                const device::Target& target) {
  for (loops::Kernel& kernel : kernels) {
    kernel = loops::optimize(std::move(kernel), target);
    if (must_fit) {
      loops::require_fit(kernel, target);
    } else if (!loops::fits(kernel, target)) {
      return std::nullopt;
    }
    if (dumping()) {
      dump_stage(kernel.name, "kernel", to_string(kernel));
    }
  }

  plan::Code code;
  for (const loops::Kernel& kernel : kernels) {
    device::Source source{kernel.name, codegen::emit(kernel, target),
                          codegen::compiler_options(kernel, target)};
    code.commands.emplace_back(launch_of(kernel, std::move(source), target));
  }
  return code;
}

/// A launch for each of the kernels, which it takes.
std::optional<plan::Code> launches_of(schedule::Kernels& built, bool must_fit,
                                      const device::Target& target, const Memo& memo) {
  // Lowers through the memo: the passes' proofs would otherwise be most of a start with a warm
  // cache.
  const Lowering lowering = [&] { return lower(std::move(built.kernels), must_fit, target); };
  if (!memo || dumping() || built.kernels.empty()) {
    return lowering();
  }
  return memo(format("{} {}\n{}", plan::encode(target), must_fit, join(built.kernels, "")),
              lowering);
}

}  // namespace

std::optional<plan::Code> code_of(const schedule::Variant& variant, const device::Target& target,
                                  const Memo& memo) {
  schedule::Kernels built = variant.build();
  std::optional<plan::Code> code = launches_of(built, variant.condition == 1, target, memo);
  if (!code) {
    return std::nullopt;
  }

  for (std::size_t i = 0; i < built.arguments.size(); ++i) {
    auto& launch = std::get<Launch>(code->commands[i]);
    launch.blocks = substitute(launch.blocks, built.arguments[i]);
    for (auto& [value, type] : launch.sizes) {
      value = substitute(value, built.arguments[i]);
    }
  }
  for (const auto& [type, count] : built.scratch) {
    code->scratch_bytes.push_back(count * static_cast<std::int64_t>(size_of(type)));
  }
  for (std::size_t i = 0; i < built.buffers.size(); ++i) {
    Launch& launch = std::get<Launch>(code->commands[i]);
    launch.buffers = built.buffers[i];
    for (plan::Code::Map& map : launch.maps) {
      map.buffer = launch.buffers[map.buffer];
    }
  }
  if (!built.repeats.empty()) {
    const Launch model = std::get<Launch>(std::move(code->commands.back()));
    code->commands.pop_back();
    for (const sym::Substitution& values : built.repeats) {
      code->commands.emplace_back(with_sizes(model, values));
    }
  }
  if (built.call) {
    code->commands.emplace(code->commands.begin(),
                           plan::Code::Call{built.call->operation, built.call->buffers});
  }
  return code;
}

}  // namespace braze::compiler
