// The element types of ONNX that Braze holds in wider ones: integers of 2 and 4 bits as i8 or u8,
// and the floats of 4 and 8 bits that it lacks as f32.
#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "graph/builder.h"
#include "onnx/proto.h"

namespace braze::onnx {

/// By name, the TensorProto.DataType of each tensor that has such a type, in any of the graphs.
using NarrowTypes = std::unordered_map<std::string, std::int64_t>;
NarrowTypes find_narrow_types(const GraphProto& graph);

/// What each code of a narrow float stands for.
std::vector<float> levels_of(std::int64_t type);

/// Each byte along the last axis as its codes, the lowest bits first.
graph::Value unpacked(graph::Value bytes, int bits);

/// The elements of a narrow tensor. Only its bytes are stored.
graph::Value decoded(graph::Builder& builder, const TensorProto& tensor);

/// The attributes of Cast.
struct Rounding {
  bool saturates = true;
  /// To a power of two: "up", "down" or "nearest".
  std::string_view mode = "up";
};

/// As Cast converts, to any type.
graph::Value cast_to(graph::Value x, std::int64_t type, const Rounding& rounding = {});

}  // namespace braze::onnx
