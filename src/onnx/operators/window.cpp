#include "onnx/operators/window.h"

#include <algorithm>

namespace braze::onnx {
namespace {

std::vector<WindowAxis> declared_axes(const Call& call, const Shape& space, const Shape& kernel) {
  const std::size_t rank = space.size();
  if (rank == 0 || kernel.size() != rank) {
    fail_argument("the kernel {} does not suit the space {}", graph::shape_text(kernel),
                  graph::shape_text(space));
  }
  const Integers strides = call.integers("strides", rank, 1);
  const Integers dilations = call.integers("dilations", rank, 1);
  const Integers pads = call.integers("pads", 2 * rank, 0);

  std::vector<WindowAxis> axes;
  for (std::size_t i = 0; i < rank; ++i) {
    if (strides[i] < 1 || dilations[i] < 1) {
      fail_argument("strides and dilations must be positive");
    }
    call.require(sym::less(0, kernel[i]), "the kernel {} is empty", {kernel});
    axes.push_back({space[i], 0, kernel[i], strides[i], dilations[i], pads[i], pads[rank + i]});
  }
  return axes;
}

std::string_view auto_pad(const Call& call) {
  return call.choice("auto_pad", {"NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER"});
}

void share_padding(WindowAxis& axis, const Expr& total, bool more_after) {
  axis.before = more_after ? total / 2 : total - total / 2;
  axis.after = total - axis.before;
}

}  // namespace

Window::Window(const Call& call, const Shape& space, const Shape& kernel)
    : Window(call.builder(), declared_axes(call, space, kernel), false) {
  const std::string_view padding = auto_pad(call);
  for (WindowAxis& axis : axes_) {
    if (padding.starts_with("SAME")) {
      axis.output = sym::ceil_div(axis.input, axis.stride);
      const Expr needed = (axis.output - 1) * axis.stride + axis.reach() - axis.input;
      share_padding(axis, sym::max(needed, 0), padding == "SAME_UPPER");
      continue;
    }

    const Expr room = axis.input + axis.before + axis.after - axis.reach();
    const bool rounds_up = call.flag("ceil_mode") && padding != "VALID";
    call.require(sym::less_equal(rounds_up ? 1 - axis.stride : 0, room),
                 "the kernel {} is larger than the padded input {}", {kernel, space});
    axis.output = (rounds_up ? sym::ceil_div(room, axis.stride) : room / axis.stride) + 1;
    // The last window may not start in the padding.
    if (rounds_up &&
        !call.decide(sym::less((axis.output - 1) * axis.stride, axis.input + axis.before))) {
      axis.output = axis.output - 1;
    }
  }
}

Window Window::transposed(const Call& call, const Shape& space, const Shape& kernel) {
  Window window(call.builder(), declared_axes(call, space, kernel), true);
  const std::string_view padding = auto_pad(call);
  const Integers extra = call.integers("output_padding", space.size(), 0);
  const Integers& given = call.integers("output_shape");
  if (!given.empty() && given.size() < space.size()) {
    fail_argument("the output_shape [{}] has too few sizes", join(given));
  }

  for (std::size_t i = 0; i < space.size(); ++i) {
    WindowAxis& axis = window.axes_[i];
    const Expr whole = (axis.input - 1) * axis.stride + extra[i] + axis.reach();
    axis.output = whole - axis.before - axis.after;
    if (!given.empty() || padding.starts_with("SAME")) {
      axis.output =
          given.empty() ? axis.input * axis.stride : given[given.size() - space.size() + i];
      share_padding(axis, sym::max(whole - axis.output, 0), padding == "SAME_UPPER");
    }
  }
  return window;
}

Shape Window::output() const {
  return each(&WindowAxis::output);
}

Taps Window::taps() const {
  std::optional<Value> offsets;
  std::optional<Value> inside;
  const auto demand = [&](Value condition) { inside = inside ? *inside & condition : condition; };

  for (int i = 0; i < std::ssize(axes_); ++i) {
    const WindowAxis& axis = axes_[i];
    const Value place = coordinates(i);
    const Expr end = (axis.output - 1) * axis.stride + axis.reach();
    if (axis.before != 0 || !builder_->conditions().proves(sym::less_equal(end, axis.input))) {
      demand(is_within(place, axis.input));
    }
    offsets = offsets ? *offsets * axis.input + place : place;
  }

  if (!inside) {
    return {as_matrix(offsets.value()), std::nullopt};
  }
  return {as_matrix(where(*inside, offsets.value(), 0)), as_matrix(*inside)};
}

Value Window::read(Value x, const Operand& outside) const {
  const auto takes_one = [&](const WindowAxis& axis) {
    return axis.kernel == 1 && axis.before == 0 && axis.after == 0 &&
           (axis.stride != 1 || axis.output == axis.input);
  };
  if (std::ranges::all_of(axes_, takes_one)) {
    for (int i = 0; i < std::ssize(axes_); ++i) {
      x = axes_[i].stride == 1 ? x : narrow(x, 2 + i, 0, axes_[i].output, axes_[i].stride);
    }
    return expand_dims(flatten(x, 2, x.rank()), {2});
  }

  const auto [offsets, inside] = taps();
  const Value values = builder_->gather(flatten(x, 2, x.rank()), offsets, 2);
  return inside ? where(*inside, values, outside) : values;
}

Value Window::convolve(Value x, Value weights, std::int64_t groups) const {
  const graph::Convolution window{each(&WindowAxis::stride), each(&WindowAxis::dilation),
                                  each(&WindowAxis::before), groups, is_transposed_};
  return move_axis(
      builder_->convolution(move_axis(x, 1, -1), move_axis(weights, 1, -1), window, output()), -1,
      1);
}

Value Window::pool(std::string_view name, Value x, bool counts_padding) const {
  return call_op(name,
                 {x, each(&WindowAxis::kernel), each(&WindowAxis::stride),
                  each(&WindowAxis::dilation), each(&WindowAxis::before), output()},
                 counts_padding ? graph::NamedArguments{{"after", each(&WindowAxis::after)}}
                                : graph::NamedArguments());
}

/// Over the axes of the kernel and then those of the output.
Value Window::coordinates(int axis) const {
  const WindowAxis& own = axes_[axis];
  const int rank = static_cast<int>(axes_.size());
  const Value tap = positions(*builder_, own.kernel, 2 * rank - 1 - axis) * own.dilation;
  const Value output = positions(*builder_, own.output, rank - 1 - axis);
  return output * own.stride - own.before + tap;
}

Value Window::as_matrix(Value x) const {
  const Shape kernel = each(&WindowAxis::kernel);
  return builder_->reshape(builder_->broadcast(x, joined(kernel, output())),
                           {sym::product(kernel), sym::product(output())});
}

Shape space_of(Value x) {
  return sizes_of(x, 2, x.rank());
}

}  // namespace braze::onnx
