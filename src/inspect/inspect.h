// What a program becomes, and how fast and right its steps are.
#pragma once

#include "braze/explanation.h"
#include "model/program.h"

namespace braze::inspect {

/// As ExplainOptions.
struct Options {
  /// Dense, aligned and on the device's default stream. They stay as they are.
  std::optional<std::span<const runtime::Argument>> inputs;
  bool sources = false;
  bool profile = false;
  bool check = false;
  Explanation earlier = {};
};

Explanation explain(const model::Program& program, Options options);

}  // namespace braze::inspect
