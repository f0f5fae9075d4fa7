// The plans of a bundle.
#include <future>

#include "base/error.h"
#include "base/log.h"
#include "model/decoder.h"
#include "plan/codec.h"

namespace braze::model {
namespace {

template <typename Make>
auto lazily(Make make) {
  return std::async(std::launch::deferred, std::move(make)).share();
}

/// A bundle has each routine's plans, but not what makes others. For that, the plan that calls the
/// routine is made again from the source, should a call ever need it.
class Restorer {
 public:
  Restorer(plan::Stored& stored, const std::shared_ptr<const Source>& whole,
           const compiler::BlockCompiler& compile_block)
      : stored_(stored), sources_(stored.routines.size()) {
    const auto decoder = lazily([whole] { return DecoderSources(whole); });
    for (std::size_t position = 0; position <= stored.decoder_routines; ++position) {
      sources_.at(position) = lazily([=] {
        return std::make_shared<const plan::Routine>(routine_of(
            position == 0 ? whole : decoder.get().sources.at(position - 1), compile_block));
      });
    }
    while (routines_.size() < sources_.size()) {
      routines_.push_back(std::make_shared<plan::Routine>());
    }
  }

  Plans run(const BeforeCompiling& before) && {
    for (std::size_t position = 0; position < routines_.size(); ++position) {
      restore(*routines_[position], stored_.routines[position], sources_[position]);
    }
    Plans plans{stored_.outputs, std::move(routines_[0]->plans), before};
    for (std::size_t position = 1; position <= stored_.decoder_routines; ++position) {
      plans.decoder_plans.push_back(std::move(routines_[position]->plans));
    }
    return plans;
  }

 private:
  using LazyRoutine = std::shared_future<plan::RoutinePointer>;

  void restore(plan::Routine& routine, plan::Stored::Routine& stored, const LazyRoutine& source) {
    routine.inputs = stored.inputs;
    routine.plan = [source](const graph::Sample* sample) { return source.get()->plan(sample); };
    if (stored.takes_other_ranks) {
      routine.with_ranks = [source](const plan::Ranks& ranks) {
        return source.get()->with_ranks(ranks);
      };
    }
    for (plan::Built& built : stored.plans) {
      routine.plans.push_back(restored(built, source));
    }

    for (const std::size_t overload : stored.overloads) {
      plan::Ranks ranks;
      for (const plan::Input& input : std::span(stored_.routines.at(overload).inputs).subspan(1)) {
        ranks.emplace_back(input.type, input.shape.size());
      }
      routine.overloads.push_back(
          refer_to(overload, [source, ranks] { return source.get()->with_ranks(ranks); }));
    }
  }

  plan::Compiled restored(plan::Built& built, const LazyRoutine& source) {
    std::optional<graph::Sample> sample;
    if (built.plan.control && built.plan.control->sample) {
      sample.emplace(built.plan.control->sample->begin(), built.plan.control->sample->end());
    }
    const auto callees = lazily([source, sample] {
      return source.get()->plan(sample ? &*sample : nullptr).value().routines;
    });

    const auto code = std::make_shared<const decltype(built.code)>(std::move(built.code));
    plan::Compiled compiled{std::move(built.plan), [code](int kernel, int variant) {
                              return code->at(kernel).at(variant);
                            }};
    for (std::size_t i = 0; i < built.routines.size(); ++i) {
      compiled.routines.push_back(
          refer_to(built.routines[i], [callees, i] { return callees.get().at(i); }));
    }
    return compiled;
  }

  plan::RoutinePointer refer_to(std::size_t position, std::function<plan::RoutinePointer()> make) {
    if (!sources_.at(position).valid()) {
      sources_[position] = lazily(std::move(make));
    }
    return routines_[position];
  }

  plan::Stored& stored_;
  std::vector<LazyRoutine> sources_;
  std::vector<std::shared_ptr<plan::Routine>> routines_;
};

/// The bundle's own plans, or else why they cannot be used.
std::variant<plan::Stored, std::string> stored_plans(const Opened& bundle, device::Device& device) {
  const SharedBytes* release = find_section(bundle.sections, "release");
  const SharedBytes* plans = find_section(bundle.sections, "plans");
  if (release == nullptr || plans == nullptr) {
    return "it holds no plans";
  }
  if (release->bytes != plan::release()) {
    return format("it was made by release {}, and this is {}", release->bytes, plan::release());
  }
  if (bundle.is_altered) {
    return "it is given ranges, operations or a precision";
  }

  plan::Stored stored = plan::decode(plans->bytes, bundle.sections);
  if (std::string reason = misfit(stored, device.target()); !reason.empty()) {
    return reason;
  }
  if (!stored.compiler.empty() && stored.compiler != device.compiler().identity()) {
    return "it was compiled by another driver";
  }
  return stored;
}

void require_compiler(device::Device& device, const std::string& name, const std::string& reason) {
  try {
    device.compiler();
  } catch (const Error& error) {
    fail(error.kind(), "'{}' must be compiled again, since {}, but there is no compiler: {}", name,
         reason, error.what());
  }
}

}  // namespace

Plans first_plans(const Opened& opened, device::Device& device) {
  if (opened.sections.empty()) {
    return likely_plans(*opened.source, device.target());
  }
  auto found = stored_plans(opened, device);
  if (const auto* reason = std::get_if<std::string>(&found)) {
    require_compiler(device, opened.name, *reason);
    log_line(format("'{}' is compiled again, since {}", opened.name, *reason));
    return likely_plans(*opened.source, device.target());
  }

  const BeforeCompiling before = [&device, name = opened.name] {
    require_compiler(device, name, "none of its plans serves this call");
  };
  auto& stored = std::get<plan::Stored>(found);
  return Restorer(stored, opened.source, block_compiler(device.target(), before)).run(before);
}

}  // namespace braze::model
