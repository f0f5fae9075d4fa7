// The sliding windows of convolutions and pools, over tensors of [batch, channels, space...].
#pragma once

#include "onnx/operators/common.h"

namespace braze::onnx {

/// Along one axis of space.
struct WindowAxis {
  Expr input;
  Expr output;
  Expr kernel;
  std::int64_t stride = 1;
  std::int64_t dilation = 1;
  Expr before = 0;
  Expr after = 0;

  Expr reach() const { return (kernel - 1) * dilation + 1; }
};

/// Where each tap of each output reads. Both are [taps, outputs], each of those flattened.
struct Taps {
  /// Into the flattened space; 0 outside it.
  Value offsets;
  /// Absent if all are.
  std::optional<Value> inside;
};

class Window {
 public:
  /// From the attributes strides, dilations, pads, auto_pad and ceil_mode.
  Window(const Call& call, const Shape& space, const Shape& kernel);
  /// The window that spreads each input over the outputs, as the attributes of ConvTranspose say.
  static Window transposed(const Call& call, const Shape& space, const Shape& kernel);

  const WindowAxis& axis(std::size_t index) const { return axes_[index]; }
  Shape output() const;

  // These are for a window that is not transposed, as `read` is.
  Taps taps() const;
  /// Where each tap of each output lies along one axis of the input: [taps, outputs].
  Value places(int axis) const { return as_matrix(coordinates(axis)); }

  /// The weights are as ONNX has them.
  Value convolve(Value x, Value weights, std::int64_t groups) const;
  /// Calls the composite of that name.
  Value pool(std::string_view name, Value x, bool counts_padding = false) const;

  /// x as [batch, channels, taps, outputs], with `outside` as its padding.
  Value read(Value x, const Operand& outside) const;

 private:
  Window(graph::Builder& builder, std::vector<WindowAxis> axes, bool is_transposed)
      : builder_(&builder), axes_(std::move(axes)), is_transposed_(is_transposed) {}

  /// One member of each axis.
  template <typename T>
  std::vector<T> each(T WindowAxis::* member) const {
    std::vector<T> all;
    all.reserve(axes_.size());
    for (const WindowAxis& axis : axes_) {
      all.push_back(axis.*member);
    }
    return all;
  }

  Value coordinates(int axis) const;
  Value as_matrix(Value x) const;

  graph::Builder* builder_;
  std::vector<WindowAxis> axes_;
  bool is_transposed_ = false;
};

/// The sizes after the batch and the channels.
Shape space_of(Value x);

/// As the attributes of Conv say, with no bias.
Value convolve(const Call& call, Value x, Value weights);

}  // namespace braze::onnx
