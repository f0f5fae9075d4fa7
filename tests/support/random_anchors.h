// The steps of a random graph that add an anchor. Each gives nothing if x does not suit it.
#pragma once

#include <optional>

#include "support/random_draft.h"

namespace braze::support {

std::optional<Item> matmul(Draft& draft, const Item& x);
/// A matmul with what an anchored group can take in: views, casts and scales of its operands, and
/// an epilogue with several inputs and outputs.
std::optional<Item> layer(Draft& draft, const Item& x);
/// With its channels last, or second as most models have them.
std::optional<Item> convolve(Draft& draft, const Item& x);
/// A pool or a depthwise convolution, with its channels last or as planes.
std::optional<Item> slide(Draft& draft, const Item& x);
/// Attention, with queries that come from x.
std::optional<Item> attend(Draft& draft, const Item& x);

}  // namespace braze::support
