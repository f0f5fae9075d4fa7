// Work on rows of different lengths, done for all of them at once.
#pragma once

#include <optional>

#include "onnx/operators/common.h"

namespace braze::onnx {

/// For each element of all the rows, in order: its row, and its position in that.
struct RaggedElements {
  Value row;
  Value position;
};

/// The lengths are a vector of i64. Their total is read from the device.
RaggedElements elements_of_rows(const Call& call, Value lengths);

/// The result of a Loop of so many steps, if each only reduces the rows of a table that a slice of
/// some indices picks. That is how TorchScript exports EmbeddingBag.
std::optional<Value> reduced_bags(const Call& call, const sym::Expr& steps);

}  // namespace braze::onnx
