// The helpers that one target has, and the choice of those that a kernel needs.
#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>

#include "codegen/c/dialect.h"
#include "device/target.h"

namespace braze::codegen::c {

/// The pattern with $0, $1... replaced by the operands, $T by the type's name, $W by its width in
/// bits, and $U by the unsigned type in which its arithmetic wraps, which C does not promote. $N
/// goes before parentheses, and narrows their integer to the type: by the helper wrap_T, or for 64
/// bits by a cast.
std::string fill(std::string_view pattern, DType type,
                 std::initializer_list<std::string_view> operands = {});

class Library {
 public:
  Library(const Dialect& dialect, const device::Target& target);

  bool has(std::string_view name) const { return helpers_.contains(name); }

  /// The definitions of what `code` mentions, each after those that it mentions in its turn.
  std::string prelude(std::string_view code) const;

 private:
  std::optional<std::string> definition(std::string_view name) const;
  void gather(std::string_view code, std::unordered_set<std::string>& seen,
              std::string& text) const;

  const Dialect& dialect_;
  const device::Target& target_;
  std::unordered_map<std::string_view, std::string_view> helpers_;
};

}  // namespace braze::codegen::c
