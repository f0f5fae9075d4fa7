#include "loops/dot_instruction.h"

#include <algorithm>
#include <array>

#include "base/dtype.h"
#include "loops/kernel_builder.h"
#include "loops/walk.h"

namespace braze::loops {
namespace {

/// The factors may come in either order.
struct DotInstruction {
  const char* feature;
  DType a;
  DType b;
};

constexpr std::array<DotInstruction, 6> instructions = {{{"avx512vnni", u8, i8},
                                                         {"avxvnni", u8, i8},
                                                         {"sse2", i16, i16},
                                                         {"avx512bf16", bf16, bf16},
                                                         {"dotprod", i8, i8},
                                                         {"dotprod", u8, u8}}};

constexpr int lane_bytes = 4;
constexpr int least_lanes = 4;

Value expand(KernelBuilder& builder, const Dot& dot) {
  const auto [type, lanes] = dot.sums.type;
  const int depth = dot.a.type.lanes;
  Value sums = dot.sums;
  for (int j = 0; j < depth; ++j) {
    std::vector<int> picked(lanes);
    for (int lane = 0; lane < lanes; ++lane) {
      picked[lane] = lane * depth + j;
    }
    const Value b = depth == 1 ? dot.b : builder.permute(dot.b, dot.b, std::move(picked));
    const Value product = builder.apply(
        ScalarOp::mul, {builder.cast(builder.lane(dot.a, j), type), builder.cast(b, type)});
    sums = builder.accumulate(ScalarOp::add, sums, product);
  }
  return sums;
}

void lower_in(KernelBuilder& builder, Block block, const device::Target& target) {
  for (Statement& statement : block) {
    for_each<Role::block>(statement, [&](Block& inner) {
      inner = builder.nested([&] { lower_in(builder, std::move(inner), target); });
    });
    if (const Dot* dot = as<Dot>(statement); dot != nullptr && !is_instruction(*dot, target)) {
      as<Let>(statement)->definition = Apply{ScalarOp::cast, {expand(builder, *dot)}};
    }
    builder.append(std::move(statement));
  }
}

}  // namespace

bool has_dot(const device::Target& target, DType a, DType b) {
  return std::ranges::any_of(instructions, [&](const DotInstruction& each) {
    return ((each.a == a && each.b == b) || (each.a == b && each.b == a)) &&
           target.has_feature(each.feature);
  });
}

bool is_instruction(const Dot& dot, const device::Target& target) {
  const auto [a, depth] = dot.a.type;
  const auto [sums, lanes] = dot.sums.type;
  return has_dot(target, a, dot.b.type.element) && depth * size_of(a) == lane_bytes &&
         sums == (is_float(a) ? f32 : i32) && lanes >= least_lanes &&
         lanes * lane_bytes <= target.vector_bytes;
}

Kernel lower_dots(Kernel kernel, const device::Target& target) {
  bool has_work = false;
  for_each_statement(kernel.body, [&](const Statement& statement) {
    const Dot* dot = as<Dot>(statement);
    has_work |= dot != nullptr && !is_instruction(*dot, target);
  });
  if (!has_work) {
    return kernel;
  }

  KernelBuilder builder(std::move(kernel));
  lower_in(builder, builder.take_body(), target);
  return std::move(builder).finish();
}

}  // namespace braze::loops
