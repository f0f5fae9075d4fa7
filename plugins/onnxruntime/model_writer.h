#pragma once

#include <string>

#include "parts.h"

namespace braze::provider {

/// A part of the graph as an ONNX file of its own.
std::string write_model(Ort::ConstGraph graph, const Part& part);

}  // namespace braze::provider
