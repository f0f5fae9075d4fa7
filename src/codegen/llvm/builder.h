// Writes the body of one LLVM function as text.
//
// A bool is an i1, and a float of 16 or 8 bits is an integer: LLVM aborts on narrow floats that the
// processor lacks. Arithmetic on operands is written with C++'s operators, and means what LLVM's
// instructions do; operations.h has the operations that are defined for every input.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/format.h"
#include "device/target.h"
#include "loops/ir.h"

namespace braze::codegen::llvm {

using loops::Type;

class Builder;

/// A register or a constant.
struct Operand {
  Builder* builder;
  Type type;
  std::string text;
};

/// As an instruction takes it: "<8 x float> %v3".
std::string to_string(const Operand& operand);

/// "<8 x float>".
std::string type_name(Type type);
/// As the names of intrinsics have it: "v8f32".
std::string type_suffix(Type type);

class Builder {
 public:
  explicit Builder(const device::Target& target) : target_(target) {}

  const device::Target& target() const { return target_; }
  bool has(std::string_view feature) const { return target_.has_feature(feature); }

  /// Appends an instruction that gives a value.
  template <typename... Values>
  Operand define(Type type, Pattern<Values...> pattern, const Values&... values) {
    return {this, type, assign(code_, braze::format<Values...>(pattern, values...))};
  }

  /// Appends an instruction that gives none.
  template <typename... Values>
  void write(Pattern<Values...> pattern, const Values&... values) {
    code_ += "  " + braze::format<Values...>(pattern, values...) + "\n";
  }

  Operand constant(Scalar value, int lanes = 1);
  Operand index(std::int64_t value) { return constant(Scalar::from_integer(i64, value)); }
  /// Integers 0, step, 2 * step and so on, wrapping.
  Operand ramp(Type type, std::int64_t step);
  Operand splat(const Operand& scalar, int lanes);

  /// Pointers are plain register names. Stack memory lasts as long as the function.
  std::string allocate(DType element, std::int64_t count);
  std::string offset(const std::string& pointer, DType element, const Operand& index);
  /// For any type but bool, at an address that suits the element.
  Operand load(Type type, const std::string& pointer);
  void store(const Operand& value, const std::string& pointer);

  /// Calls a function, and declares it. All the arguments have the result's type.
  Operand call(const std::string& function, const std::vector<Operand>& arguments);
  /// The same for an intrinsic that is overloaded on that type, such as "sqrt".
  Operand intrinsic(std::string_view name, const std::vector<Operand>& arguments);
  void declare(std::string declaration) { declarations_.insert(std::move(declaration)); }

  /// A `then` that is rare is laid out of the way.
  void branch(const Operand& condition, const std::function<void()>& then,
              const std::function<void()>& otherwise, bool is_rare = false);
  /// Unlike a select, runs only the code of the side that is taken.
  Operand choose(const Operand& condition, const std::function<Operand()>& then,
                 const std::function<Operand()>& otherwise);
  /// With the meaning of a loops::Loop.
  void loop(const Operand& begin, const Operand& end, const Operand& step, int unroll,
            const std::function<void(const Operand&)>& body);
  /// A loop from 0 that stays a loop.
  void repeat(const Operand& count, const std::function<void(const Operand&)>& body);

  /// Makes a function of what `body` writes, and calls it. The parameters, as in "i64 %v3", are the
  /// caller's registers that it uses, and keep their names.
  void outline(const std::vector<std::string>& parameters, const std::function<void()>& body);

  /// All that goes between the function's braces.
  std::string body() const;
  /// The functions, declarations and metadata that the body refers to.
  std::string trailer() const;

 private:
  std::string fresh(std::string_view stem) { return braze::format("{}{}", stem, names_++); }
  std::string assign(std::string& code, const std::string& instruction);
  std::string broadcast(std::string& code, const Operand& scalar, int lanes);
  void start_block(const std::string& label);
  std::string unroll_hint(int unroll);

  const device::Target& target_;
  int names_ = 0;
  /// What must come before all other code: stack memory and vector constants.
  std::string entry_;
  std::string code_;
  std::string block_ = "entry";
  std::map<std::string, std::string> vector_constants_;
  std::set<std::string> declarations_;
  std::vector<std::string> metadata_;
  std::string functions_;
};

/// The right side of an operator: an operand, or a number that takes the left side's type.
class Term {
 public:
  Term(Operand operand) : operand_(std::move(operand)) {}  // NOLINT(google-explicit-constructor)
  Term(double number) : number_(number) {}                 // NOLINT(google-explicit-constructor)

  Operand like(const Operand& other) const;

 private:
  std::optional<Operand> operand_;
  double number_ = 0;
};

/// A constant of the same type as `other`.
inline Operand constant_like(const Operand& other, double number) {
  return Term(number).like(other);
}

/// `instruction` is LLVM's, with any flags: "add nsw".
Operand binary(std::string_view instruction, const Operand& a, const Term& b);

// Floats round after each of these.
Operand operator-(const Operand& a);
Operand operator+(const Operand& a, const Term& b);
Operand operator-(const Operand& a, const Term& b);
Operand operator*(const Operand& a, const Term& b);
Operand operator/(const Operand& a, const Term& b);
Operand operator%(const Operand& a, const Term& b);
Operand operator~(const Operand& a);
Operand operator&(const Operand& a, const Term& b);
Operand operator|(const Operand& a, const Term& b);
Operand operator^(const Operand& a, const Term& b);
Operand operator<<(const Operand& a, const Term& b);
Operand operator>>(const Operand& a, const Term& b);

// Of NaN, only not_equal holds.
Operand operator<(const Operand& a, const Term& b);
Operand operator<=(const Operand& a, const Term& b);
Operand operator>(const Operand& a, const Term& b);
Operand operator>=(const Operand& a, const Term& b);
Operand equal(const Operand& a, const Term& b);
Operand not_equal(const Operand& a, const Term& b);
Operand is_nan(const Operand& a);

Operand select(const Operand& condition, const Operand& then, const Term& otherwise);
Operand select(const Operand& condition, double then, const Operand& otherwise);
/// The limit where `a` is beyond it, and otherwise `a`, even if that is NaN.
Operand at_most(const Operand& a, const Term& limit);
Operand at_least(const Operand& a, const Term& limit);

/// a * b + c, fused if the processor can.
Operand multiply_add(const Operand& a, const Term& b, const Term& c);
Operand magnitude(const Operand& a);

/// Lanes of two vectors of one type, numbered through both.
Operand permute(const Operand& first, const Operand& second, const std::vector<int>& lanes);
/// `count` lanes from `first` on.
Operand slice(const Operand& vector, int first, int count);

/// `instruction` is one of LLVM's casts: "zext".
Operand convert(std::string_view instruction, const Operand& a, DType element);
/// The same bits as another type of the same size.
Operand reinterpret(const Operand& a, DType element);

}  // namespace braze::codegen::llvm
