#pragma once

#include "api/graph/stages.h"
#include "tests/fuzz/fuzz.h"

namespace braze::fuzz {

/// Reads a model and builds its graph. Planning takes ten times as long, so one in eight is
/// planned.
inline int load(std::string bytes) {
  static const std::array targets = {device::named_target("x86-64-v3"),
                                     device::named_target("sm_90")};
  const std::size_t lot = std::hash<std::string>()(bytes) % (8 * targets.size());
  return may_refuse([&] {
    const auto origin = open_memory(std::move(bytes), {}).origin;
    if (lot >= targets.size()) {
      origin->graph_for(nullptr);
    } else if (const onnx::Model* model = origin->staged_model()) {
      forecast_stages(*model, targets[lot]);
    } else {
      likely_plans(*origin, targets[lot]);
    }
  });
}

}  // namespace braze::fuzz
