// For composites that repeat a step, such as a recurrent layer.
#pragma once

#include <optional>

#include "graph/builder.h"

namespace braze::graph {

/// Makes a Loop whose carried values keep their shapes. Call carry, then scan, then share: each
/// takes a value from around the loop, and gives what a step has of it.
class LoopBuilder {
 public:
  LoopBuilder(Builder& outer, const sym::Expr& steps) : outer_(outer) {
    loop_.steps = steps;
    body_.set_provenance(outer.provenance());
  }

  /// Of a step.
  Builder& builder() { return body_; }

  Value carry(Value first);
  Value scan(Value sequence);
  Value share(Value x);

  /// Adds the loop, and gives its results.
  std::vector<Value> finish(const std::vector<Value>& next, const std::vector<Value>& collected) &&;

 private:
  Value take(Value x, const Shape& shape);

  Builder& outer_;
  Builder body_;
  Loop loop_;
  std::vector<Value> operands_;
};

/// Its elements, if it is a constant or a contiguous part of one. A region that has those as its
/// own constant can fold and pack them.
std::optional<SharedBytes> constant_bytes(Value x);

}  // namespace braze::graph
