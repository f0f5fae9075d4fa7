#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <limits>

#include "base/format.h"
#include "codegen/llvm_runner.h"
#include "codegen/unfused_fma.h"
#include "reference/reference.h"

namespace braze::testing {
namespace {

std::vector<Scalar> samples(DType type) {
  std::vector<Scalar> values = {Scalar::lowest(type), Scalar::highest(type)};
  if (is_float(type)) {
    for (const double value : {0.0, 1e-40, 0.3, 0.5, 1.0, 2.5, 3.5, 127.9, 128.0, 256.0, 65520.0,
                               0x1p31, 0x1p32, 0x1p63, 0x1p64, 1e300, std::nan("")}) {
      values.push_back(Scalar::from_double(type, value));
      values.push_back(Scalar::from_double(type, -value));
    }
    return values;
  }

  // The last two lie just above a midpoint of bf16, by less than an f32 holds.
  for (const std::int64_t value : {0L, 1L, 2L, 3L, 7L, 8L, 16L, 31L, 32L, 63L, 64L, 2049L, 65520L,
                                   0x40400001L, 0x10100000001L}) {
    values.push_back(Scalar::from_integer(type, value));
    values.push_back(Scalar::from_integer(type, -value));
  }
  return values;
}

std::string bytes_of(const std::vector<Scalar>& values) {
  const std::size_t size = size_of(values.front().type());
  std::string bytes(values.size() * size, '\0');
  for (std::size_t i = 0; i < values.size(); ++i) {
    values[i].store(&bytes[i * size]);
  }
  return bytes;
}

/// Floats may be `ulps` steps apart.
bool agree(Scalar actual, Scalar expected, std::uint64_t ulps) {
  if (is_float(expected.type()) && std::isnan(expected.as_double())) {
    return std::isnan(actual.as_double());
  }
  return std::max(actual.bits(), expected.bits()) - std::min(actual.bits(), expected.bits()) <=
         ulps;
}

std::uint64_t allowed_ulps(ScalarOp op, DType type) {
  const bool exact = op == ScalarOp::sqrt || op == ScalarOp::div || op == ScalarOp::trunc_mod;
  return is_float(type) && info(op).costly && !exact ? 4 : 0;
}

/// Applies operations to arrays, in one kernel, and compares each result with the reference.
class Comparison {
 public:
  /// select takes every third element from a.
  Comparison(std::vector<Scalar> a, std::vector<Scalar> b) : a_(std::move(a)), b_(std::move(b)) {
    for (std::size_t i = 0; i < a_.size(); ++i) {
      choices_.push_back(Scalar::from_integer(boolean, i % 3 == 0));
    }
  }

  void add(ScalarOp op, DType result) {
    Case& added = cases_.emplace_back(Case{op, result});
    for (std::size_t i = 0; i < a_.size(); ++i) {
      std::vector<Scalar> operands = {a_[i], b_[i]};
      if (info(op).arity == 3) {
        operands.insert(operands.begin(), op == ScalarOp::select ? choices_[i] : a_[i]);
      }
      added.expected.push_back(
          reference::apply(op, std::span(operands).first(info(op).arity), result));
    }
  }

  void check(const device::Target& target, int lanes) const {
    const std::string a = bytes_of(a_);
    const std::string b = bytes_of(b_);
    const std::string choices = bytes_of(choices_);
    std::vector<std::string> outputs(cases_.size(), std::string(a_.size() * 8, 'x'));

    std::vector<Slot> slots = {a.data(), b.data(), choices.data()};
    for (const std::string& output : outputs) {
      slots.emplace_back(output.data());
    }
    slots.emplace_back(std::ssize(a_));
    LlvmKernel(text(lanes), target)(slots);

    for (std::size_t number = 0; number < cases_.size(); ++number) {
      EXPECT_EQ(first_difference(cases_[number], outputs[number]), "")
          << lanes << " lanes on " << target.name;
    }
  }

 private:
  struct Case {
    ScalarOp op;
    DType result;
    std::vector<Scalar> expected;
  };

  std::string text(int lanes) const {
    const DType type = a_.front().type();
    std::string globals;
    std::string body;
    for (std::size_t number = 0; number < cases_.size(); ++number) {
      const auto& [op, result, expected] = cases_[number];
      globals += braze::format("global y{}: {} ", number, result);
      body += braze::format(
          "let r{0}: {1} = {2}({3}) store y{0}[i] count n - i = r{0}\n", number,
          loops::Type{result, lanes}, op,
          std::array{"a", "a, b", op == ScalarOp::fma ? "a, a, b" : "c, a, b"}[info(op).arity - 1]);
    }
    return braze::format(
        R"(size n global as: {0} global bs: {0} global cs: bool {1} {{
             for i = 0 to n step {2} {{
               let a: {3} = load as[i] count n - i
               let b: {3} = load bs[i] count n - i
               let c: {4} = load cs[i] count n - i
               {5}
             }}
           }})",
        type, globals, lanes, loops::Type{type, lanes}, loops::Type{boolean, lanes}, body);
  }

  std::string first_difference(const Case& checked, const std::string& output) const {
    for (std::size_t i = 0; i < a_.size(); ++i) {
      const Scalar actual = Scalar::load(checked.result, &output[i * size_of(checked.result)]);
      if (!agree(actual, checked.expected[i], allowed_ulps(checked.op, checked.result)) &&
          !(checked.op == ScalarOp::fma && agree(actual, unfused_fma(a_[i], a_[i], b_[i]), 0))) {
        return braze::format("{} of {} {}, {} gives {} {}, not {}", checked.op, a_[i].type(), a_[i],
                             b_[i], checked.result, actual, checked.expected[i]);
      }
    }
    return "";
  }

  std::vector<Scalar> a_;
  std::vector<Scalar> b_;
  std::vector<Scalar> choices_;
  std::vector<Case> cases_;
};

void check_on_all_targets(const Comparison& comparison, std::initializer_list<int> lane_counts) {
  for (const device::Target& target : runnable_targets()) {
    for (const int lanes : lane_counts) {
      comparison.check(target, lanes);
    }
  }
}

TEST(LlvmOperations, EachAgreesWithTheReferenceOnEveryType) {
  for (const DType type : all_dtypes) {
    std::vector<Scalar> a;
    std::vector<Scalar> b;
    for (const Scalar first : samples(type)) {
      for (const Scalar second : samples(type)) {
        a.push_back(first);
        b.push_back(second);
      }
    }

    Comparison comparison(a, b);
    for (const ScalarOpInfo& op : scalar_ops) {
      if (!converts(op.op) && accepts(op.op, type) &&
          (!is_half(type) || op.op == ScalarOp::select)) {
        comparison.add(op.op, op.rule == TypeRule::comparison ? boolean : type);
      }
    }
    check_on_all_targets(comparison, {1, 8});
  }
}

TEST(LlvmOperations, CastsBetweenAllTypesAgreeWithTheReference) {
  for (const DType from : all_dtypes) {
    Comparison comparison(samples(from), samples(from));
    for (const DType to : all_dtypes) {
      comparison.add(ScalarOp::cast, to);
      if (size_of(from) == size_of(to) && from != boolean && to != boolean) {
        comparison.add(ScalarOp::bitcast, to);
      }
    }
    check_on_all_targets(comparison, {1, 2, 32});
  }
}

TEST(LlvmOperations, EverySixteenBitFloatWidensExactly) {
  for (const DType half : {f16, bf16}) {
    std::vector<Scalar> all;
    for (std::uint32_t bits = 0; bits <= UINT16_MAX; ++bits) {
      all.push_back(Scalar::load(half, &bits));
    }

    Comparison comparison(all, all);
    comparison.add(ScalarOp::cast, f32);
    check_on_all_targets(comparison, {16});
  }
}

/// The midpoints between neighbouring values of `half`, and the nearest values of `wide` to them.
std::vector<Scalar> around_midpoints(DType half, DType wide) {
  std::vector<Scalar> values;
  for (std::uint32_t bits = 0; bits + 1 < Scalar::highest(half).bits(); bits += 3) {
    const std::uint32_t next = bits + 1;
    const double middle =
        (Scalar::load(half, &bits).as_double() + Scalar::load(half, &next).as_double()) / 2;

    for (const int step : {-1, 0, 1}) {
      const std::uint64_t near =
          Scalar::from_double(wide, bits % 7 < 3 ? middle : -middle).bits() + step;
      values.push_back(Scalar::load(wide, &near));
    }
  }
  return values;
}

TEST(LlvmOperations, NarrowingToSixteenBitsRoundsOnceAndHalvesToEven) {
  for (const DType half : {f16, bf16}) {
    for (const DType wide : {f32, f64}) {
      const std::vector<Scalar> values = around_midpoints(half, wide);
      Comparison comparison(values, values);
      comparison.add(ScalarOp::cast, half);
      check_on_all_targets(comparison, {16});
    }
  }
}

TEST(LlvmOperations, ARoundTripThroughSixteenBitsRounds) {
  for (const device::Target& target : runnable_targets()) {
    const LlvmKernel kernel(R"(global x: f64 {
        let a: f64x4 = load x[0]
        let b: f32x4 = cast(a)
        let c: f16x4 = cast(b)
        let d: f64x4 = cast(c)
        store x[0] = d
      })",
                            target);
    std::array values = {2049.0, 2049.0000001, 2049.5, 70000.0};
    kernel({values.data()});
    EXPECT_EQ(values,
              (std::array{2048.0, 2048.0, 2050.0, std::numeric_limits<double>::infinity()}));
  }
}

}  // namespace
}  // namespace braze::testing
