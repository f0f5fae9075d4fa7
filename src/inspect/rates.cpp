// The two bounds on a step's speed, as the device shows them on large, plain work.
#include "graph/ops/composites.h"
#include "graph/shape.h"
#include "inspect/profile.h"
#include "model/program.h"

namespace braze::inspect {
namespace {

/// Of f32: a few times the largest caches.
constexpr std::int64_t copied_elements = std::int64_t{1} << 26;
/// Of square matrices that keep a device busy, with tensor cores and without.
constexpr std::int64_t tensor_core_side = 4096;
constexpr std::int64_t plain_side = 1024;
/// A CPU gets only so many rows for each thread, so that some round passes without a preemption.
constexpr std::int64_t rows_per_thread = 192;
/// Repeated, it is an ordinary number in every type.
constexpr char weight_byte = 0x3c;

/// The least time that y takes to compute from x, which is the builder's one input.
double seconds_of(graph::Value x, graph::Value y, jit::Context& context) {
  device::Device& device = context.device();
  device::Stream& stream = device.default_stream();
  const auto zeros_like = [&](graph::Value value) {
    return runtime::zeros(device, stream, value.type(), *graph::constant_sizes(value.shape()));
  };
  const device::TensorView input = zeros_like(x);
  const device::TensorView output = zeros_like(y);

  x.builder().output("y", y);
  const auto source = model::source_of(x.builder().finish());
  model::Program program(source, context, likely_plans(*source, device.target()));
  const auto list = program.settled_list(std::array{runtime::Argument{&input}});

  const auto workspace = device.allocate(list->workspace_bytes + 1, stream);
  const std::array<device::BufferRef, 4> bases = {input.place(), output.place(), {workspace.get()}};
  return times_of_each(stream, 1, [&](std::size_t) { list->run(device, stream, bases); })[0]
      .front();
}

}  // namespace

// By a kernel, since a CPU's own copy has one thread.
double copy_rate(jit::Context& context) {
  graph::Builder builder;
  const graph::Value x = builder.input("x", f32, {copied_elements});
  return 2.0 * copied_elements * sizeof(float) / seconds_of(x, -x, context);
}

double matmul_rate(jit::Context& context, DType type) {
  const device::Target& target = context.device().target();
  const std::int64_t side = target.matrix_instructions.empty() ? plain_side : tensor_core_side;
  const std::int64_t rows = target.is_cpu() ? rows_per_thread * target.compute_units : side;
  std::string bytes(side * side * size_of(type), weight_byte);

  graph::Builder builder;
  const graph::Value x = builder.input("x", type, {rows, side});
  const graph::Value weights =
      builder.constant(is_byte(type) ? i8 : type, {side, side}, SharedBytes::own(std::move(bytes)));
  const graph::Value y = builder.matmul(x, weights, {.b_transposed = true}, size_of(type) == 1);
  return 2 * static_cast<double>(rows * side * side) / seconds_of(x, y, context);
}

}  // namespace braze::inspect
