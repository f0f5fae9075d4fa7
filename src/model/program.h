// A model on a device.
#pragma once

#include <mutex>

#include "model/planning.h"
#include "runtime/program.h"

namespace braze::model {

class Decoder;

/// Any thread may use it.
class Program : public runtime::Program {
 public:
  /// With a `sibling`, the two have its options, and one copy of each constant.
  Program(const std::shared_ptr<const Source>& source, jit::Context& context, Plans plans,
          const Program* sibling = nullptr, const Options& settings = options())
      : runtime::Program(
            routine_of(source, block_compiler(context.device().target(), plans.before_compiling),
                       std::move(plans.plans)),
            std::move(plans.outputs), context, sibling, settings),
        source(source),
        before_compiling(plans.before_compiling),
        decoder_plans(std::move(plans.decoder_plans)) {}

  /// What its decodings run. Throws if it has no KV cache.
  std::shared_ptr<Decoder> decoder();

  const std::shared_ptr<const Source> source;
  const BeforeCompiling before_compiling;
  const std::vector<std::vector<plan::Compiled>> decoder_plans;

 private:
  std::mutex making_decoder_;
  std::shared_ptr<Decoder> decoder_;
};

/// A bundle's own plans, if they suit the device. Otherwise the likely one.
Plans first_plans(const Opened& opened, device::Device& device);

/// Runs on zeros at sizes throughout the ranges, and compiles whatever data might lead to. A
/// decoder's steps are run too.
void warm_up(Program& program, const Ranges& ranges);

}  // namespace braze::model
