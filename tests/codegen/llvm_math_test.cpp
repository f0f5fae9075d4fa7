#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <iostream>
#include <limits>

#include "base/format.h"
#include "codegen/llvm_runner.h"

namespace braze::testing {
namespace {

struct Function {
  const char* name;
  double (*exact)(double);
};

constexpr Function functions[] = {
    {"exp", ::exp},
    {"exp2", ::exp2},
    {"expm1", ::expm1},
    {"log", ::log},
    {"log2", ::log2},
    {"log10", ::log10},
    {"log1p", ::log1p},
    {"tanh", ::tanh},
    {"erf", ::erf},
    {"sin", ::sin},
    {"cos", ::cos},
    {"sigmoid", [](double x) { return 1 / (1 + std::exp(-x)); }},
    {"rsqrt", [](double x) { return 1 / std::sqrt(x); }},
};

constexpr double allowed_ulps = 4;
constexpr double wrong = std::numeric_limits<double>::infinity();

/// NaN, infinity and an exact zero allow no error, and the sign must always be right.
double ulps(float actual, double exact) {
  if (std::isnan(exact) || std::isnan(actual)) {
    return std::isnan(exact) && std::isnan(actual) ? 0 : wrong;
  }
  if (std::signbit(actual) != std::signbit(exact)) {
    return wrong;
  }
  if (exact == 0 || std::isinf(static_cast<float>(exact))) {
    return actual == static_cast<float>(exact) ? 0 : wrong;
  }
  return std::ldexp(std::fabs(actual - exact), 23 - std::max(std::ilogb(exact), -126));
}

/// Each of the places where a function changes its behaviour, with its 64 neighbours on both sides.
std::vector<float> edges() {
  std::vector<float> values;
  for (const float edge : {0.0F,     0x1p-126F,  0x1p-25F,
                           0x1p-24F, 0.34657F,   0.70710678F,
                           1.0F,     4.0F,       10.0F,
                           18.0F,    87.33654F,  88.72284F,
                           89.0F,    103.97208F, 104.0F,
                           126.0F,   128.0F,     149.0F,
                           150.0F,   0x1p24F,    std::numeric_limits<float>::infinity()}) {
    for (int step = -64; step < 64; ++step) {
      values.push_back(std::bit_cast<float>(std::bit_cast<std::int32_t>(edge) + step));
      values.push_back(-values.back());
    }
  }
  return values;
}

class Measurement {
 public:
  explicit Measurement(const Function& function) : function_(function) {
    const std::string text = braze::format(
        R"(size n global x: f32 global y: f32 {{
             for i = 0 to n step 16 {{
               let a: f32x16 = load x[i] count n - i
               let b: f32x16 = {}(a)
               store y[i] count n - i = b
             }}
           }})",
        function.name);
    for (const device::Target& target : runnable_targets()) {
      records_.push_back({target.name, LlvmKernel(text, target)});
    }
  }

  void add(const std::vector<float>& inputs) {
    std::vector<double> exact(inputs.size());
    std::ranges::transform(inputs, exact.begin(), function_.exact);

    std::vector<float> outputs(inputs.size());
    for (Record& record : records_) {
      record.kernel({inputs.data(), outputs.data(), std::ssize(inputs)});
      for (std::size_t i = 0; i < inputs.size(); ++i) {
        if (const double error = ulps(outputs[i], exact[i]); error > record.error) {
          record.error = error;
          record.input = inputs[i];
        }
      }
    }
  }

  void check(bool print) const {
    for (const Record& record : records_) {
      const std::string line = braze::format("{} on {}: {:.2f} ulp at {}\n", function_.name,
                                             record.target, record.error, record.input);
      EXPECT_LE(record.error, allowed_ulps) << line;
      std::cout << (print ? line : "");
    }
  }

 private:
  struct Record {
    std::string target;
    LlvmKernel kernel;
    double error = 0;
    float input = 0;
  };

  Function function_;
  std::vector<Record> records_;
};

/// Tries the edges, and every `stride`th of all bit patterns.
void measure(std::uint64_t stride, bool print) {
  constexpr std::size_t batch = 1 << 16;
  for (const Function& function : functions) {
    Measurement measurement(function);
    std::vector<float> inputs = edges();
    for (std::uint64_t bits = 0; bits <= UINT32_MAX; bits += stride) {
      inputs.push_back(std::bit_cast<float>(static_cast<std::uint32_t>(bits)));
      if (inputs.size() == batch) {
        measurement.add(inputs);
        inputs.clear();
      }
    }
    measurement.add(inputs);
    measurement.check(print);
  }
}

TEST(LlvmMath, FunctionsOfF32AreWithinFourUlps) {
  measure(4099, false);
}

// This takes a minute or two, and gives the table in docs/devices.md.
TEST(LlvmMath, DISABLED_PrintsTheErrorsOverADenserSample) {
  measure(61, true);
}

TEST(LlvmMath, FunctionsReachTheirLimitsExactly) {
  constexpr float infinity = std::numeric_limits<float>::infinity();
  const std::vector<std::tuple<const char*, float, float>> cases = {
      {"exp", 0, 1},         {"exp", -1e9, 0},  {"expm1", -infinity, -1}, {"log", 1, 0},
      {"tanh", infinity, 1}, {"tanh", -20, -1}, {"erf", infinity, 1},     {"erf", -5, -1},
      {"sigmoid", 0, 0.5},   {"sigmoid", 50, 1}};

  for (const auto& [name, input, expected] : cases) {
    const LlvmKernel kernel(
        braze::format(
            "global x: f32 {{ let a: f32 = load x[0] let b: f32 = {}(a) store x[0] = b }}", name),
        cpu::host_target());
    float value = input;
    kernel({&value});
    EXPECT_EQ(value, expected) << name << " of " << input;
  }
}

}  // namespace
}  // namespace braze::testing
