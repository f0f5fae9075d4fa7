// Writing bundles: the plans that calls may need, and a binary for every variant of each.
#include <algorithm>
#include <future>
#include <map>

#include "api/graph/program_state.h"
#include "api/jit/access.h"
#include "base/error.h"
#include "drivers/cpu/llvm_compiler.h"
#include "drivers/cuda/nvrtc_compiler.h"
#include "drivers/hip/hiprtc_compiler.h"
#include "jit/source_key.h"
#include "plan/codec.h"
#include "symbolic/tape.h"

namespace braze {
namespace {

using device::Dialect;

/// Neither 0 nor 1, which broadcasts and reshapes treat apart.
constexpr std::int64_t ordinary_size = 8;

/// Calls at the edges of the ranges, where a plan's guards are most likely to fail. Sizes that
/// share a name are equal.
std::vector<graph::Sample> edge_calls(const Origin& origin) {
  if (!std::ranges::all_of(origin.signature().inputs,
                           [](const graph::InputPort& port) { return port.values.empty(); })) {
    return {};
  }

  // The ordinary call, and those with every size as small as can be, not empty, and largest.
  std::vector<graph::Sample> calls(4);
  std::map<std::string, std::vector<sym::Expr>> by_name;
  for (const auto& [name, size] : origin.sizes()) {
    const auto [least, most] = size.bounds();
    const std::int64_t step = size.divisor();
    const bool is_bounded = most != sym::no_upper_bound;
    const auto nearest = [&](std::int64_t wanted) {
      const std::int64_t within = std::clamp(wanted, least, most);
      const std::int64_t below = within - within % step;
      return below < within && most - below >= step ? below + step : below;
    };
    calls[0][size] = nearest(ordinary_size);
    calls[1][size] = nearest(is_bounded ? 0 : 1);
    calls[2][size] = nearest(1);
    calls[3][size] = nearest(is_bounded ? most : ordinary_size);
    by_name[name].push_back(size);
  }

  for (const auto& [name, sizes] : by_name) {
    for (std::size_t edge = 1; edge < 4; ++edge) {
      graph::Sample call = calls[0];
      std::ranges::for_each(sizes, [&](const sym::Expr& size) { call[size] = calls[edge][size]; });
      if (std::ranges::count(calls, call) == 0) {
        calls.push_back(std::move(call));
      }
    }
  }
  return calls;
}

void add_edge_plans(std::vector<plan::Compiled>& plans, const Origin& origin,
                    const device::Target& target) {
  for (const graph::Sample& call : edge_calls(origin)) {
    const auto holds = [&](const sym::Expr& condition) { return evaluate(condition, call) != 0; };
    const auto serves = [&](const plan::Compiled& compiled) {
      return std::ranges::all_of(compiled.plan.guards, holds);
    };
    try {
      if (std::ranges::none_of(plans, serves)) {
        plan::Compiled compiled = plan_for(origin, call, target);
        if (std::ranges::all_of(compiled.plan.requirements, holds, &sym::Requirement::condition)) {
          plans.push_back(std::move(compiled));
        }
      }
    } catch (const Error& error) {
      // The model need not allow a call that was only a guess.
      if (error.kind() != ErrorKind::invalid_argument && error.kind() != ErrorKind::unsupported) {
        throw;
      }
    }
  }
}

/// Compiles each source once, on any thread.
class Binaries {
 public:
  /// It gives null where source must wait for the device's own driver.
  using CompilerSource = std::function<device::Compiler*()>;

  explicit Binaries(CompilerSource compiler) : compiler_(std::move(compiler)) {}

  std::shared_ptr<const device::Binary> of(const plan::Code::Launch& launch) {
    Slot& slot =
        slot_for(jit::source_key(launch.source).value_or(launch.source.text) + launch.entry);
    const std::scoped_lock lock(slot.mutex);
    slot.binary = slot.binary ? slot.binary : launch.binary;
    if (device::Compiler* compiler = slot.binary ? nullptr : compiler_()) {
      slot.binary = std::make_shared<const device::Binary>(
          jit::binary_for(*compiler, launch.source, launch.entry));
    }
    return slot.binary;
  }

  /// When all threads are done.
  std::size_t count() const {
    return std::ranges::count_if(slots_, [](const auto& slot) { return !!slot.second.binary; });
  }

 private:
  struct Slot {
    std::mutex mutex;
    std::shared_ptr<const device::Binary> binary;
  };

  Slot& slot_for(const std::string& key) {
    const std::scoped_lock lock(mutex_);
    return slots_[key];
  }

  CompilerSource compiler_;
  std::mutex mutex_;
  std::map<std::string, Slot> slots_;
};

/// Runs the jobs side by side. When it throws, none is running any more.
void run_all(const std::vector<std::function<void()>>& jobs, const Progress& progress) {
  std::atomic<bool> is_cancelled = false;
  std::vector<std::future<void>> results;
  for (const auto& job : jobs) {
    const auto task = std::make_shared<std::packaged_task<void()>>([&] {
      if (!is_cancelled) {
        job();
      }
    });
    results.push_back(task->get_future());
    jit::CompileQueue::shared().submit([task] { (*task)(); }, jit::Priority::urgent);
  }

  try {
    for (std::size_t done = 0; done <= jobs.size(); ++done) {
      if (done > 0) {
        results[done - 1].get();
      }
      if (progress) {
        progress(done, jobs.size());
      }
    }
  } catch (...) {
    is_cancelled = true;
    for (const std::future<void>& result : results) {
      if (result.valid()) {
        result.wait();
      }
    }
    throw;
  }
}

std::vector<plan::Built> build(const std::vector<plan::Compiled>& plans, Binaries& binaries,
                               const Progress& progress) {
  std::vector<plan::Built> built(plans.size());
  std::vector<std::function<void()>> jobs;
  for (std::size_t p = 0; p < plans.size(); ++p) {
    built[p].plan = plans[p].plan;
    for (int k = 0; k < std::ssize(built[p].plan.kernels); ++k) {
      built[p].code.emplace_back(built[p].plan.kernels[k].variants.size());
      for (int v = 0; v < std::ssize(built[p].code[k]); ++v) {
        jobs.emplace_back([&, p, k, v] {
          if (auto& code = built[p].code[k][v] = plans[p].code(k, v)) {
            std::ranges::for_each(code->launches,
                                  [&](auto& launch) { launch.binary = binaries.of(launch); });
          }
        });
      }
    }
  }
  run_all(jobs, progress);
  return built;
}

/// `stored` has the target and the compiler's identity.
BundleSummary write_bundle(const std::string& path, const Origin& origin, Plans plans,
                           plan::Stored stored, const Binaries::CompilerSource& compiler,
                           const Progress& progress) {
  plan::BundleFile file(path);
  add_edge_plans(plans.plans, origin, stored.target);
  Binaries binaries(compiler);
  stored.plans = build(plans.plans, binaries, progress);
  for (plan::Built& built : stored.plans) {
    built.plan.is_built = binaries.count() > 0;
  }
  for (const auto& [name, type, shape] : plans.outputs) {
    stored.outputs.push_back({name, type, shape});
  }

  plan::Sections sections = origin.sections();
  const SharedBytes encoded = SharedBytes::own(encode(stored, sections));
  sections.push_back({"release", {nullptr, plan::release()}});
  sections.push_back({"plans", encoded});
  return {stored.plans.size(), binaries.count(), file.write(sections)};
}

std::unique_ptr<device::Compiler> compiler_for(const device::Target& target) {
  if (target.is_cpu()) {
    return std::make_unique<cpu::LlvmCompiler>(target);
  }
  if (target.dialect == Dialect::cuda) {
    return cuda::make_nvrtc_compiler(target);
  }
  return target.dialect == Dialect::hip ? hip::make_hiprtc_compiler(target) : nullptr;
}

}  // namespace

BundleSummary Program::save(const std::string& path, const Progress& progress) const {
  device::Device& device = Access::context(state_->device).device();
  const device::Target& target = device.target();
  // A plug-in may speak HIP too, but only its own compiler knows what its binaries need.
  const bool travels =
      target.is_cpu() || device.name().starts_with("cuda:") || device.name().starts_with("hip:");
  return write_bundle(
      path, *state_->origin, {state_->outputs, state_->dispatcher.plans()},
      {.target = target, .compiler = travels ? "" : device.compiler().identity()},
      [&] { return &device.compiler(); }, progress);
}

BundleSummary compile_bundle(const std::string& model, const std::string& target,
                             const std::string& path, const LoadOptions& load_options,
                             const Progress& progress) {
  device::Target named = device::named_target(target);
  if (const int threads = options().threads; named.is_cpu() && threads > 0) {
    named.compute_units = threads;
  }
  const std::unique_ptr<device::Compiler> compiler = compiler_for(named);
  const std::shared_ptr<const Origin> origin = open_file(model, load_options).origin;
  return write_bundle(
      path, *origin, likely_plans(*origin, named), {.target = named},
      [&] { return compiler.get(); }, progress);
}

}  // namespace braze
