#include "model/save.h"

#include <algorithm>
#include <deque>
#include <future>
#include <map>

#include "base/staged_file.h"
#include "jit/futures.h"
#include "jit/source_key.h"
#include "model/decoder.h"
#include "model/edge_plans.h"
#include "plan/codec.h"

namespace braze::model {
namespace {

/// A plan for an edge may bring new routines, which have edges too. Those that are nearest to the
/// likely call come first, and get this many attempts in all.
constexpr std::size_t most_nested_edge_plans = 256;

/// Compiles each source once, on any thread.
class Binaries {
 public:
  using CompilerSource = decltype(BundleOptions::compiler);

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

/// Runs the jobs in parallel. When it throws, none is running any more.
void run_all(const std::vector<std::function<void()>>& jobs,
             const decltype(BundleOptions::progress)& progress) {
  std::atomic<bool> is_cancelled = false;
  std::vector<std::future<void>> results;
  for (const auto& job : jobs) {
    results.push_back(jit::start_urgently([&] {
      if (!is_cancelled) {
        job();
      }
    }));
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

/// Lists a model's routines in `stored`, each once, with their plans but no code yet.
class Collector {
 public:
  /// The program, if there is one, has the plans that calls have needed.
  Collector(plan::Stored& stored, runtime::Program* program) : stored_(stored), program_(program) {}

  /// Gives the same routines, with the plans that write the code.
  std::deque<plan::Routine> run(std::deque<plan::Routine> programs) && {
    const std::size_t program_count = programs.size();
    routines_ = std::move(programs);
    std::size_t attempts = 0;
    for (std::size_t next = 0; next < routines_.size(); ++next) {
      plan::Routine& routine = routines_[next];
      if (next >= program_count && attempts < most_nested_edge_plans) {
        attempts += add_plans_for_edges(routine);
      }

      plan::Stored::Routine listed{routine.inputs, routine.with_ranks != nullptr};
      for (const plan::Compiled& compiled : routine.plans) {
        listed.plans.push_back({compiled.plan, {}, positions_of(compiled.routines)});
      }
      listed.overloads = positions_of(routine.overloads);
      stored_.routines.push_back(std::move(listed));
    }
    return std::move(routines_);
  }

 private:
  std::vector<std::size_t> positions_of(const std::vector<plan::RoutinePointer>& routines) {
    std::vector<std::size_t> positions;
    for (const plan::RoutinePointer& routine : routines) {
      const auto [entry, is_new] = positions_.try_emplace(routine->identity(), routines_.size());
      if (is_new) {
        routines_.push_back(with_plans(*routine));
      }
      positions.push_back(entry->second);
    }
    return positions;
  }

  plan::Routine with_plans(const plan::Routine& given) const {
    if (const auto callee = program_ != nullptr ? program_->find_callee(given) : nullptr) {
      return callee->snapshot();
    }
    plan::Routine routine = given;
    if (auto likely = routine.plans.empty() ? routine.plan(nullptr) : std::nullopt) {
      routine.plans.push_back(std::move(*likely));
    }
    return routine;
  }

  plan::Stored& stored_;
  runtime::Program* program_;
  std::deque<plan::Routine> routines_;
  /// By Routine::identity.
  std::map<const void*, std::size_t> positions_;
};

using Jobs = std::vector<std::function<void()>>;

/// Adds the jobs that fill in the code. Until they have run, both must stay where they are.
void prepare(plan::Built& built, const plan::CodeSource& source, Binaries& binaries, Jobs& jobs) {
  for (int k = 0; k < std::ssize(built.plan.kernels); ++k) {
    built.code.emplace_back(built.plan.kernels[k].variants.size());
    for (int v = 0; v < std::ssize(built.code[k]); ++v) {
      jobs.emplace_back([&, k, v] {
        if (auto& code = built.code[k][v] = source(k, v)) {
          for (plan::Code::Launch* launch : code->launches()) {
            launch->binary = binaries.of(*launch);
          }
        }
      });
    }
  }
}

/// For each of the DecoderSources, if the model has them.
std::deque<plan::Routine> decoder_routines(const std::shared_ptr<const Source>& whole,
                                           const device::Target& target) {
  std::deque<plan::Routine> routines;
  if (const std::optional<DecoderSources> decoder = decoder_sources(whole)) {
    for (const std::shared_ptr<const Source>& source : decoder->sources) {
      routines.push_back(
          routine_of(source, block_compiler(target), likely_plans(*source, target).plans));
    }
    add_plans_for_steps(routines.front());
    if (decoder->lean_step != 0) {
      add_plans_for_steps(routines[decoder->lean_step]);
    }
  }
  return routines;
}

BundleContents write(const std::shared_ptr<const Source>& source, const device::Target& target,
                     Plans plans, runtime::Program* program, const BundleOptions& options) {
  // Compiling is long, so a bad path fails first.
  check_writable(options.path);

  std::deque<plan::Routine> programs = decoder_routines(source, target);
  plan::Stored stored{target, options.driver, std::move(plans.outputs), {}, programs.size()};
  programs.push_front(routine_of(source, block_compiler(target), std::move(plans.plans)));
  add_plans_for_edges(programs.front(), *source);
  const std::deque<plan::Routine> routines = Collector(stored, program).run(std::move(programs));

  Binaries binaries(options.compiler);
  Jobs jobs;
  for (std::size_t r = 0; r < routines.size(); ++r) {
    for (std::size_t p = 0; p < routines[r].plans.size(); ++p) {
      prepare(stored.routines[r].plans[p], routines[r].plans[p].code, binaries, jobs);
    }
  }
  run_all(jobs, options.progress);

  BundleContents contents{.binaries = binaries.count()};
  for (plan::Stored::Routine& routine : stored.routines) {
    contents.unplanned += routine.plans.empty() ? 1 : 0;
    contents.plans += routine.plans.size();
    for (plan::Built& built : routine.plans) {
      built.plan.is_built = contents.binaries > 0;
    }
  }

  plan::Sections sections = source->sections();
  const SharedBytes encoded = SharedBytes::own(encode(stored, sections));
  sections.push_back({"release", {nullptr, plan::release()}});
  sections.push_back({"plans", encoded});
  contents.bytes = plan::write_bundle(options.path, sections);
  return contents;
}

}  // namespace

BundleContents save(const std::shared_ptr<const Source>& source, const device::Target& target,
                    const BundleOptions& options) {
  return write(source, target, likely_plans(*source, target), nullptr, options);
}

BundleContents save(Program& program, const BundleOptions& options) {
  return write(program.source, program.context().device().target(),
               {program.outputs(), program.dispatcher().plans()}, &program, options);
}

}  // namespace braze::model
