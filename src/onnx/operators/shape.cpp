// Operators that make tensors from sizes, or change their shapes.

#include <algorithm>
#include <cmath>

#include "onnx/operators/common.h"
#include "symbolic/real.h"

namespace braze::onnx {
namespace {

Value constant(const Call& call) {
  if (call.has("value_int") || call.has("value_ints")) {
    const bool is_list = call.has("value_ints");
    const Integers values =
        is_list ? call.integers("value_ints") : Integers{call.integer("value_int")};
    return tensor_of_sizes(call.builder(), {values.begin(), values.end()}, i64,
                           is_list ? Shape{std::ssize(values)} : Shape{});
  }
  if (call.has("value_float")) {
    return filled(call.builder(), call.real("value_float"), f32);
  }
  if (call.has("value_floats")) {
    const std::vector<double>& values = call.reals("value_floats");
    const auto array = reference::Array::from_doubles(f32, {std::ssize(values)}, values);
    return call.builder().constant(f32, {std::ssize(values)}, SharedBytes::own(array.to_bytes()));
  }
  if (!call.has("value")) {
    fail(ErrorKind::unsupported, "strings and sparse tensors are not supported");
  }
  return call.tensor("value");
}

Value constant_of_shape(const Call& call) {
  Scalar value = Scalar::from_double(f32, 0);
  if (call.has("value")) {
    const reference::Array array = call.known().evaluate(as_scalar(call.tensor("value")));
    value = array.elements[0].to_scalar(array.type);
  }
  return call.builder().fill(value, call.input_sizes(0));
}

Value shape(const Call& call) {
  const int rank = call[0].rank();
  const auto position = [&](std::int64_t index) {
    return static_cast<int>(std::clamp<std::int64_t>(index < 0 ? index + rank : index, 0, rank));
  };
  const int start = position(call.integer("start", 0));
  const int end = std::max(start, position(call.integer("end", rank)));
  return tensor_of_sizes(call.builder(), sizes_of(call[0], start, end), i64, {end - start});
}

Value range(const Call& call) {
  graph::Builder& builder = call.builder();
  const DType type = call[0].type();
  if (is_float(type)) {
    const auto real = [](ScalarOp op, const Shape& operands) {
      return *sym::on_reals(op, operands);
    };
    const Expr span = real(ScalarOp::sub, {call.symbolic_real(1), call.symbolic_real(0)});
    const Expr count = real(ScalarOp::ceil, {real(ScalarOp::div, {span, call.symbolic_real(2)})});
    call.require(real(ScalarOp::less, {real(ScalarOp::abs, {count}), sym::real(HUGE_VAL)}),
                 "the range has no end");
    const Shape shape = {sym::max(call.known().to_integer(count), 0)};
    const Value steps = builder.iota(compute_type(type), shape, 0) * widen(as_scalar(call[2]));
    return convert(widen(as_scalar(call[0])) + steps, type);
  }

  const Expr start = call.input_size(0);
  const Expr step = call.pin(call.input_size(2));
  call.require(sym::not_equal(step, 0), "the step is 0");
  const Expr sign = step.value() > 0 ? 1 : -1;
  const Expr span = (call.input_size(1) - start) * sign;
  const Expr count = call.decide(sym::less_equal(0, span)) ? sym::ceil_div(span, step * sign) : 0;

  const Value steps = builder.iota(type, {count}, 0);
  const Value scaled = step == 1 ? steps : steps * step;
  return start == 0 ? scaled : scaled + start;
}

Value eye_like(const Call& call) {
  const Value x = call.input(0, 2);
  const DType type = call.has("dtype") ? element_type(call.integer("dtype")) : x.type();
  const Expr& width = x.size(1);
  // Comparing 64-bit numbers would take longer than storing the result.
  const Expr is_narrow = sym::less(width, INT32_MAX);
  const DType index =
      !call.builder().conditions().is_late(is_narrow) && call.decide(is_narrow) ? i32 : i64;
  const Value diagonal = positions(call.builder(), x.size(0), 1) + call.integer("k", 0);
  return convert(
      is_equal(convert(clip(diagonal, -1, width), index), call.builder().iota(index, {width}, 0)),
      type);
}

Value reshape(const Call& call) {
  const Value x = call[0];
  Shape shape = call.sizes_from("shape", 1).value_or(Shape());
  const bool copies_zeros = !call.flag("allowzero");
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    Expr& size = shape[axis];
    if (!call.decide(sym::less_equal(0, size))) {
      size = call.pin(size);
    } else if (copies_zeros && axis < x.rank() && size != x.size(axis) &&
               !call.decide(sym::not_equal(size, 0))) {
      size = x.size(axis);
    }
  }
  return graph::reshape(x, shape);
}

Value flatten_to_matrix(const Call& call) {
  const Value x = call[0];
  const int axis = call.integer("axis", 1) == x.rank() ? x.rank() : call.axis(1, x.rank());
  return call.builder().reshape(
      x, {sym::product(sizes_of(x, 0, axis)), sym::product(sizes_of(x, axis, x.rank()))});
}

Value squeeze(const Call& call) {
  const Value x = call[0];
  if (const auto axes = call.axes_from("axes", 1, x.rank())) {
    return graph::squeeze(x, *axes);
  }

  std::vector<int> axes = axis_range(0, x.rank());
  std::erase_if(axes, [&](int axis) { return call.decide(sym::not_equal(x.size(axis), 1)); });
  return graph::squeeze(x, axes);
}

Value unsqueeze(const Call& call) {
  const std::size_t count = call.sizes_from("axes", 1).value_or(Shape()).size();
  const auto axes = call.axes_from("axes", 1, call[0].rank() + static_cast<int>(count));
  if (!axes) {
    fail_argument("it needs axes");
  }
  return expand_dims(call[0], *axes);
}

Value permute(const Call& call) {
  std::vector<int> backwards = axis_range(0, call[0].rank());
  std::ranges::reverse(backwards);
  return transpose(call[0], call.axes_from("perm", 1, call[0].rank()).value_or(backwards));
}

Value expand(const Call& call) {
  graph::Builder& builder = call.builder();
  return builder.broadcast(
      call[0], builder.broadcast_shapes("expand", call[0].shape(), call.input_sizes(1)));
}

/// Before opset 6, Tile has one count and its axis.
Shape repeats_of(const Call& call) {
  if (call.version() >= 6 || !call.has_input(2)) {
    return call.input_sizes(1);
  }
  Shape repeats(call[0].rank(), 1);
  repeats[graph::checked_axis("axis", call.pin(call.input_size(2)), call[0].rank())] =
      call.input_size(1);
  return repeats;
}

Value tile(const Call& call) {
  Value x = call[0];
  const Shape repeats = repeats_of(call);
  call.require(repeats.size() == x.rank() ? 1 : 0, "cannot tile {} by {}", {x.shape(), repeats});

  for (int axis = 0; axis < x.rank(); ++axis) {
    Shape shape = x.shape();
    shape.insert(shape.begin() + axis, repeats[axis]);
    if (repeats[axis] != 1) {
      x = flatten(call.builder().broadcast(expand_dims(x, {axis}), shape), axis, axis + 2);
    }
  }
  return x;
}

Value concat(const Call& call) {
  const int axis = call.axis(1, call[0].rank());
  Values parts = call.inputs();
  std::erase_if(parts, [&](Value part) { return part.size(axis) == 0; });
  return parts.empty() ? call[0] : call.builder().concat(parts, axis);
}

Values split(const Call& call) {
  const Value x = call[0];
  const int axis = call.axis(0, x.rank());
  const auto count = static_cast<std::int64_t>(call.output_count());

  Shape sizes;
  if (std::optional<Shape> given = call.sizes_from("split", 1)) {
    sizes = std::move(*given);
  } else if (count > 0) {
    const Expr& whole = x.size(axis);
    const bool is_even = call.decide(sym::divisible(whole, count));
    sizes.assign(count, is_even ? whole / count : sym::ceil_div(whole, count));
    sizes.back() = is_even ? sizes.back() : whole - sizes.front() * (count - 1);
  }

  Values parts;
  Expr start = 0;
  for (const Expr& size : sizes) {
    parts.push_back(narrow(x, axis, start, size));
    start = start + size;
  }
  call.require(sym::both(sym::equal(start, x.size(axis)), sym::equal(count, std::ssize(sizes))),
               "cannot split {} into the sizes {}", {x.shape(), sizes});
  return parts;
}

Value depth_to_space(const Call& call) {
  const Value x = call.input(0, 4);
  const Expr block = call.count("blocksize");
  const Expr channels = x.size(1) / (block * block);
  const Value blocks =
      call.choice("mode", {"DCR", "CRD"}) == "DCR"
          ? transpose(unflatten(x, 1, {block, block, channels}), {0, 3, 4, 1, 5, 2})
          : transpose(unflatten(x, 1, {channels, block, block}), {0, 1, 4, 2, 5, 3});
  return flatten(flatten(blocks, 4, 6), 2, 4);
}

Value space_to_depth(const Call& call) {
  const Value x = call.input(0, 4);
  const Expr block = call.count("blocksize");
  const Value blocks =
      unflatten(unflatten(x, 3, {x.size(3) / block, block}), 2, {x.size(2) / block, block});
  const bool channels_last = call.choice("mode", {"DCR", "CRD"}) == "DCR";
  return flatten(
      channels_last ? transpose(blocks, {0, 3, 5, 1, 2, 4}) : transpose(blocks, {0, 1, 3, 5, 2, 4}),
      1, 4);
}

}  // namespace

Operators shape_operators() {
  return {
      {"Concat", concat},
      {"Constant", constant},
      {"ConstantOfShape", constant_of_shape, {0}},
      {"DepthToSpace", depth_to_space},
      {"Expand", expand, {1}},
      {"EyeLike", eye_like},
      {"Flatten", flatten_to_matrix},
      {"Range", range, {0, 1, 2}},
      {"Reshape", reshape, {1}},
      {"Shape", shape},
      {"Size",
       [](const Call& call) { return call.builder().size(sym::product(call[0].shape()), i64); }},
      {"SpaceToDepth", space_to_depth},
      {"Split", split, {1}},
      {"Squeeze", squeeze, {1}},
      {"Tile", tile, {1, 2}},
      {"Transpose", permute},
      {"Unsqueeze", unsqueeze, {1}},
  };
}

}  // namespace braze::onnx
