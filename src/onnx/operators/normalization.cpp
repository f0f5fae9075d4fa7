// Normalising layers. They work in f32 on 16-bit floats.

#include "graph/ops/norm_parts.h"
#include "onnx/operators/common.h"

namespace braze::onnx {
namespace {

double epsilon(const Call& call) {
  return call.real("epsilon", 1e-5F);
}

/// The input, one value for each channel, ready to broadcast with x. Before opset 9, a batch norm
/// that is not `spatial` has a value for each element of a sample.
Value per_channel(const Call& call, std::size_t index, Value x) {
  const Value given = convert(call[index], x.type());
  if (!call.flag("spatial", true) && given.rank() > 1) {
    return given;
  }
  return along(given, x.rank() == 1 ? 0 : 1, x.rank());
}

std::vector<int> last_axes(const Call& call) {
  return axis_range(call.axis(-1, call[0].rank()), call[0].rank());
}

Values layer_normalization(const Call& call) {
  const auto [normal, centre, scale] = layer_norm_parts(call[0], last_axes(call), epsilon(call));
  const DType stash = element_type(call.integer("stash_type", 1));
  return {convert(scaled_and_shifted(call, normal, 1, 2), call[0].type()), convert(centre, stash),
          convert(scale, stash)};
}

Value rms_normalization(const Call& call) {
  const Value x = call_op("rms_norm", {widen(call[0]), last_axes(call), epsilon(call)});
  return convert(x * convert(call[1], x.type()), call[1].type());
}

Values batch_normalization(const Call& call) {
  const Value x = widen(call[0]);
  Value centre = per_channel(call, 3, x);
  Value spread = per_channel(call, 4, x);

  Values running;
  if (call.flag("training_mode")) {
    std::vector<int> axes = axis_range(0, x.rank());
    std::erase(axes, 1);
    const auto update = [&](Value& statistic, Value current, Value old) {
      const double momentum = call.real("momentum", 0.9F);
      const Value mixed = statistic * momentum + current * (1 - momentum);
      running.push_back(convert(call.builder().reshape(mixed, old.shape()), old.type()));
      statistic = current;
    };
    update(centre, mean(x, axes, true), call[3]);
    update(spread, variance(x, axes, true), call[4]);
  }

  const Value y = call_op("batch_norm", {x, centre, spread, per_channel(call, 1, x),
                                         per_channel(call, 2, x), epsilon(call)});
  running.insert(running.begin(), convert(y, call[0].type()));
  return running;
}

Value instance_normalization(const Call& call) {
  const Value x = widen(call[0]);
  const Value normal = layer_norm(flatten(x, 2, x.rank()), {2}, epsilon(call));
  const Value y = normal * per_channel(call, 1, normal) + per_channel(call, 2, normal);
  return convert(call.builder().reshape(y, x.shape()), call[0].type());
}

Value group_normalization(const Call& call) {
  const Value x = widen(call[0]);
  const Expr groups = call.count("num_groups");
  const Value grouped = flatten(unflatten(x, 1, {groups, x.size(1) / groups}), 2, x.rank() + 1);
  Value y = layer_norm(grouped, {2}, epsilon(call));

  // Opset 18 scales each group, and later ones each channel.
  y = call.version() < 21 ? y : call.builder().reshape(y, x.shape());
  y = y * per_channel(call, 1, y) + per_channel(call, 2, y);
  return convert(call.builder().reshape(y, x.shape()), call[0].type());
}

Value lp_normalization(const Call& call) {
  const Value x = widen(call[0]);
  const int axis = call.axis(-1, x.rank());
  const std::int64_t order = call.integer("p", 2);
  if (order != 1 && order != 2) {
    fail_argument("p is {}, not 1 or 2", order);
  }

  const Value norm = call_op("vector_norm", {x, axis, order, true});
  return convert(where(is_equal(norm, 0), 0, x / norm), call[0].type());
}

Value mean_variance_normalization(const Call& call) {
  const Value x = widen(call[0]);
  const std::vector<int> axes = call.axes_from("axes", 1, x.rank()).value_or(std::vector{0, 2, 3});
  const Value deviation = apply(ScalarOp::sqrt, {variance(x, axes, true)});
  return convert((x - mean(x, axes, true)) / (deviation + call.real("epsilon", 1e-9F)),
                 call[0].type());
}

Value local_response_normalization(const Call& call) {
  const Value x = widen(call[0]);
  const std::int64_t size = call.count("size");
  const Value squares = pad(x * x, 1, (size - 1) / 2, size / 2, 0);
  const Value window = positions(call.builder(), x.size(1), 1) + positions(call.builder(), size);
  const Value total = sum(call.builder().gather(squares, window, 1), {2}, false);
  const Value base =
      call.real("bias", 1) + total * (call.real("alpha", 1e-4F) / static_cast<double>(size));
  return convert(x / apply(ScalarOp::pow, {base, call.real("beta", 0.75)}), call[0].type());
}

}  // namespace

Operators normalization_operators() {
  return {
      {"BatchNormalization", batch_normalization},
      {"GroupNormalization", group_normalization},
      {"InstanceNormalization", instance_normalization},
      {"LRN", local_response_normalization},
      {"LayerNormalization", layer_normalization},
      {"LpNormalization", lp_normalization},
      {"MeanVarianceNormalization", mean_variance_normalization},
      {"RMSNormalization", rms_normalization},
      // onnxruntime's optimiser writes this into the default domain.
      {"SimplifiedLayerNormalization", rms_normalization},
  };
}

}  // namespace braze::onnx
