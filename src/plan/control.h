// The part of a plan that the host follows: calls of routines, branches, loops and sizes from data.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "plan/signature.h"
#include "symbolic/requirement.h"

namespace braze::plan {

/// Holds a tensor between control steps. The first are the plan's inputs.
using Slot = int;

struct TensorType {
  DType type;
  std::vector<Expr> shape;
};

/// Each action means what its namesake in graph/graph.h does. The symbols that a routine's first
/// input binds have the values that they have here.
struct ControlStep {
  struct ReadSizes {};
  struct Call {};
  struct If {
    Expr condition;
  };
  struct Loop {
    Expr steps;
    std::size_t carried;
    std::size_t scanned;
    std::optional<Expr> counter;
    bool is_conditional;
    std::vector<TensorType> empty;
    std::size_t joined;
  };
  struct NewSeed {
    std::optional<std::int64_t> origin;
  };

  std::variant<ReadSizes, Call, If, Loop, NewSeed> action;
  /// Positions in Compiled::routines.
  std::vector<int> routines;
  std::vector<Slot> operands;
  std::vector<Slot> results;

  /// The symbols that have a value from here on.
  std::vector<Expr> defines = {};
  /// What the results must be, unless it is empty. It tells where `defines` are found.
  std::vector<TensorType> types = {};
  /// Those that can be checked only after this step.
  std::vector<sym::Requirement> requirements = {};
  /// What its errors begin with.
  std::string context = {};
};

struct Control {
  std::vector<ControlStep> steps;
  std::size_t slot_count = 0;
  /// None is an input.
  std::vector<Slot> outputs;
  /// The call that the plan was made for, if any. From it a bundle finds its routines' sources.
  std::optional<std::vector<std::pair<Expr, Expr>>> sample;
  /// For each output, as in Output::length.
  std::vector<Expr> lengths = {};
};

}  // namespace braze::plan
