#pragma once

#include <map>
#include <string>

#include "base/file.h"
#include "parts.h"

namespace braze::provider {

/// A part of the graph as an ONNX file of its own.
struct WrittenModel {
  std::string bytes;
  /// Every tensor, by location. Protobuf itself holds no more than 2 GiB.
  std::map<std::string, SharedBytes> external_data;
};

WrittenModel write_model(Ort::ConstGraph graph, const Part& part);

}  // namespace braze::provider
