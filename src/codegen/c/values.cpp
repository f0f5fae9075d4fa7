#include "codegen/c/values.h"

#include <cmath>

#include "base/format.h"

namespace braze::codegen::c {
namespace {

std::string float_literal(const Scalar& value) {
  const double number = value.as_double();
  const bool is_normal =
      value.type() == f32 ? std::isnormal(static_cast<float>(number)) : std::isnormal(number);
  if (!is_normal && value.bits() != 0) {
    return format("as_{}({:#x})", value.type(), value.bits());
  }

  std::string text = to_string(value);
  text += text.find_first_of(".e") == std::string::npos ? ".0" : "";
  text += value.type() == f32 ? "f" : "";
  return number < 0 ? "(" + text + ")" : text;
}

}  // namespace

std::string part_type(const Type& type) {
  return is_packed(type) ? "u32" : to_string(type.element);
}

std::string storage_type(DType type) {
  return type == boolean ? "u8" : to_string(type);
}

std::string literal(const Scalar& value) {
  const DType type = value.type();
  if (type == f32 || type == f64) {
    return float_literal(value);
  }
  if (type == boolean) {
    return to_string(value);
  }

  // No suffix means 64 bits in every dialect, but a hexadecimal number gets a type that holds it.
  const bool is_short = is_integer(type) && std::fabs(value.as_double()) <= INT32_MAX;
  return is_short ? format("({}){}", type, value) : format("({}){:#x}", type, value.bits());
}

std::string lane_of(const Type& type, const Parts& parts, int lane) {
  if (!is_packed(type)) {
    return parts[lane];
  }
  return format("({})({}{})", type.element, parts[lane / 2], lane % 2 == 0 ? "" : " >> 16");
}

Parts from_lanes(const Type& type, std::vector<std::string> lanes) {
  if (!is_packed(type)) {
    return lanes;
  }
  Parts pairs;
  for (std::size_t low = 0; low < lanes.size(); low += 2) {
    pairs.push_back(format("((u32)({}) | (u32)({}) << 16)", lanes[low], lanes[low + 1]));
  }
  return pairs;
}

void Writer::line(const std::string& text) {
  text_.append(2 * depth_, ' ').append(text).push_back('\n');
}

void Writer::open(const std::string& head) {
  line(head + " {");
  ++depth_;
}

void Writer::close() {
  --depth_;
  line("}");
}

void Writer::otherwise() {
  --depth_;
  open("} else");
}

void Writer::guarded(const std::string& condition, const std::string& statement) {
  line(condition.empty() ? statement : format("if ({}) {}", condition, statement));
}

std::string Writer::temporary() {
  return format("t{}", temporaries_++);
}

Parts Writer::define(const std::string& name, const Type& type, const Parts& parts) {
  const std::string declared = "const " + part_type(type) + " ";
  Parts variables;
  variables.reserve(parts.size());
  for (std::size_t i = 0; i < parts.size(); ++i) {
    if (i > 0 && parts[i] == parts[i - 1]) {
      variables.push_back(variables.back());
    } else {
      variables.push_back(parts.size() == 1 ? name : name + "_" + std::to_string(i));
      line(declared + variables.back() + " = " + parts[i] + ";");
    }
  }
  return variables;
}

}  // namespace braze::codegen::c
