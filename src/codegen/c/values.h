// How values are held in C: a variable for each lane, which compilers keep in registers. A vector
// of 16-bit floats has a u32 for each two lanes, so that a row of them takes half the registers.
#pragma once

#include <string>
#include <vector>

#include "loops/ir.h"

namespace braze::codegen::c {

using loops::Type;

/// The C expressions that make up a value: its lanes, or if it is packed, its pairs of lanes.
using Parts = std::vector<std::string>;

inline bool is_packed(const Type& type) {
  return is_half(type.element) && type.lanes > 1;
}

/// The C type of each part.
std::string part_type(const Type& type);

/// The C type of a buffer's elements.
std::string storage_type(DType type);

/// Exactly that number, as an operand.
std::string literal(const Scalar& value);

std::string lane_of(const Type& type, const Parts& parts, int lane);

/// The parts of a value with these lanes.
Parts from_lanes(const Type& type, std::vector<std::string> lanes);

/// Lines of C, and the variables in them.
class Writer {
 public:
  void line(const std::string& text);
  void open(const std::string& head);
  void close();
  void otherwise();
  /// The statement, under the condition unless that is empty.
  void guarded(const std::string& condition, const std::string& statement);

  std::string temporary();
  /// Gives each part a variable whose name starts with `name`. Equal neighbours share one.
  Parts define(const std::string& name, const Type& type, const Parts& parts);

  const std::string& text() const { return text_; }

 private:
  std::string text_;
  int depth_ = 0;
  int temporaries_ = 0;
};

}  // namespace braze::codegen::c
