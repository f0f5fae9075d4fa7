#include "schedule/sort/items.h"

namespace braze::schedule::sort {
namespace {

using enum ScalarOp;

constexpr int column_bits = 32;

Value number(KernelBuilder& builder, DType type, std::int64_t value) {
  return builder.literal(Scalar::from_integer(type, value));
}

}  // namespace

DType key_type(DType element) {
  return size_of(element) == sizeof(std::uint64_t) ? u64 : u32;
}

int item_words(DType element) {
  return key_type(element) == u64 ? 2 : 1;
}

Value key_of(KernelBuilder& builder, Value element, bool descending) {
  const DType type = key_type(element.type.element);
  const Value middle = number(builder, type, type == u64 ? INT64_MIN : INT32_MIN);
  if (!is_float(element.type.element)) {
    Value key = builder.cast(element, type);
    key = is_signed_integer(element.type.element) ? builder.apply(bit_xor, {key, middle}) : key;
    return descending ? builder.apply(bit_not, {key}) : key;
  }

  // The magnitude is the distance from the middle, so the two zeros meet there.
  element = builder.cast(element, type == u64 ? f64 : f32);
  const Value bits = builder.bitcast(element, type);
  const Value magnitude = builder.apply(bit_and, {bits, builder.apply(bit_not, {middle})});
  const Value is_negative = builder.apply(not_equal, {bits, magnitude});
  const Value key = builder.apply(
      select, {is_negative, builder.apply(descending ? add : sub, {middle, magnitude}),
               builder.apply(descending ? sub : add, {middle, magnitude})});
  return builder.apply(select, {builder.apply(not_equal, {element, element}),
                                number(builder, type, descending ? 0 : -1), key});
}

Item make_item(KernelBuilder& builder, Value key, const Expr& column) {
  const Value low = builder.cast(builder.index(column, u32), u64);
  if (key.type.element == u64) {
    return {key, low};
  }
  const Value high =
      builder.apply(shift_left, {builder.cast(key, u64), number(builder, u64, column_bits)});
  return {builder.apply(bit_or, {high, low})};
}

Value column_of(KernelBuilder& builder, const Item& item) {
  return builder.cast(item.back(), u32);
}

Item or_padding(KernelBuilder& builder, const Expr& condition, const Item& item) {
  return choose(builder, builder.index(condition, boolean), item,
                Item(item.size(), number(builder, u64, -1)));
}

Value precedes(KernelBuilder& builder, const Item& a, const Item& b) {
  const Value is_less = builder.apply(less, {a[0], b[0]});
  if (a.size() == 1) {
    return is_less;
  }
  const Value wins_tie = builder.apply(
      bit_and, {builder.apply(equal, {a[0], b[0]}), builder.apply(less, {a[1], b[1]})});
  return builder.apply(bit_or, {is_less, wins_tie});
}

Item choose(KernelBuilder& builder, Value condition, const Item& then, const Item& otherwise) {
  Item chosen;
  for (std::size_t word = 0; word < then.size(); ++word) {
    chosen.push_back(builder.apply(select, {condition, then[word], otherwise[word]}));
  }
  return chosen;
}

void put_in_order(KernelBuilder& builder, Item& first, Item& second) {
  const Value is_in_order = precedes(builder, first, second);
  Item earlier = choose(builder, is_in_order, first, second);
  second = choose(builder, is_in_order, second, first);
  first = std::move(earlier);
}

Item ItemArray::load(KernelBuilder& builder, const Expr& index, const Expr& exists,
                     int lanes) const {
  Item item;
  for (const loops::BufferId buffer : buffers) {
    item.push_back(builder.load({buffer, index, exists}, lanes));
  }
  return exists == 1 ? item : or_padding(builder, exists, item);
}

void ItemArray::store(KernelBuilder& builder, const Expr& index, const Item& item,
                      const Expr& exists) const {
  for (std::size_t word = 0; word < item.size(); ++word) {
    builder.store({buffers[word], index, exists}, item[word]);
  }
}

Expr as_index(KernelBuilder& builder, Value value) {
  return builder.name(builder.checked(value, INT32_MAX), {0, INT32_MAX});
}

}  // namespace braze::schedule::sort
