#include "base/dtype.h"

namespace braze {
namespace {

struct Row {
  const char* name;
  std::size_t size;
};

constexpr std::array<Row, all_dtypes.size()> table = {{
    {"bool", 1},
    {"i8", 1},
    {"i16", 2},
    {"i32", 4},
    {"i64", 8},
    {"u8", 1},
    {"u16", 2},
    {"u32", 4},
    {"u64", 8},
    {"f16", 2},
    {"bf16", 2},
    {"f32", 4},
    {"f64", 8},
    {"f8e4m3", 1},
    {"f8e5m2", 1},
}};

}  // namespace

std::size_t size_of(DType type) {
  return table.at(static_cast<std::size_t>(type)).size;
}

std::string to_string(DType type) {
  return table.at(static_cast<std::size_t>(type)).name;
}

std::optional<DType> parse_dtype(std::string_view name) {
  for (const DType type : all_dtypes) {
    if (to_string(type) == name) {
      return type;
    }
  }
  return std::nullopt;
}

}  // namespace braze
