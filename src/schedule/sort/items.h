// What a sort moves: an element's key and its column, as unsigned integers. No two items of a row
// are equal, so any method of sorting them is stable.
#pragma once

#include <vector>

#include "loops/kernel_builder.h"

namespace braze::schedule::sort {

using loops::KernelBuilder;
using loops::Value;
using sym::Expr;

/// Words of u64, the most significant first. A key of 32 bits shares its word with the column.
using Item = std::vector<Value>;

/// For elements of this type: u32 or u64.
DType key_type(DType element);
int item_words(DType element);

/// Lane by lane, an integer that is less where the element comes earlier.
Value key_of(KernelBuilder& builder, Value element, bool descending);

Item make_item(KernelBuilder& builder, Value key, const Expr& column);
/// As a u32.
Value column_of(KernelBuilder& builder, const Item& item);

/// Where the condition does not hold, it gives padding, which comes after every item.
Item or_padding(KernelBuilder& builder, const Expr& condition, const Item& item);

Value precedes(KernelBuilder& builder, const Item& a, const Item& b);
Item choose(KernelBuilder& builder, Value condition, const Item& then, const Item& otherwise);
/// A compare-exchange.
void put_in_order(KernelBuilder& builder, Item& first, Item& second);

/// An array of items.
struct ItemArray {
  /// One for each word.
  std::vector<loops::BufferId> buffers;

  /// With several lanes, those are neighbouring items.
  Item load(KernelBuilder& builder, const Expr& index, const Expr& exists = 1, int lanes = 1) const;
  void store(KernelBuilder& builder, const Expr& index, const Item& item,
             const Expr& exists = 1) const;
};

/// An integer that is known to lie in [0, 2^31), as an index.
Expr as_index(KernelBuilder& builder, Value value);

}  // namespace braze::schedule::sort
