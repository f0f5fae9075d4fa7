// From a model's source to its plans.
#pragma once

#include "compiler/control.h"
#include "device/target.h"
#include "model/source.h"

namespace braze::model {

/// Runs before a kernel is written for a plan that a bundle did not bring. It may throw.
using BeforeCompiling = std::function<void()>;

/// What a program starts with.
struct Plans {
  std::vector<plan::Port> outputs;
  std::vector<plan::Compiled> plans;
  BeforeCompiling before_compiling = nullptr;
  /// From a bundle: those of each of the DecoderSources.
  std::vector<std::vector<plan::Compiled>> decoder_plans = {};
};

/// Has the plan for the most likely call, if there is one.
Plans likely_plans(const Source& source, const device::Target& target,
                   const BeforeCompiling& before = nullptr);

compiler::BlockCompiler block_compiler(const device::Target& target,
                                       const BeforeCompiling& before = nullptr);

/// The whole model, with these plans so far.
plan::Routine routine_of(const std::shared_ptr<const Source>& source,
                         const compiler::BlockCompiler& compile_block,
                         std::vector<plan::Compiled> plans = {});

plan::Port port_of(const std::string& name, DType type, const graph::Shape& shape);

}  // namespace braze::model
