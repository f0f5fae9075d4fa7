// Fourier transforms and their windows.

#include <numbers>

#include "onnx/operators/common.h"

namespace braze::onnx {
namespace {

/// `turns` of `whole`, in radians.
Value angle(Value turns, const Expr& whole) {
  return convert(turns, f64) * (2 * std::numbers::pi) / whole;
}

/// Up to here a transform is one small matmul, and f64 keeps a frequency that is absent near 0. It
/// does so too for a length that comes with the call, which takes three transforms.
constexpr std::int64_t longest_in_f64 = 32;

/// As [..., samples, 1 or 2], in the type that a transform of this length is done in.
Value as_signal(const Call& call, Value x, const Expr& length) {
  call.require(sym::both(sym::less_equal(1, x.size(-1)), sym::less_equal(x.size(-1), 2)),
               "the signal {} is neither real nor complex", {x.shape()});
  x = call.builder().reshape(
      x, joined(sizes_of(x, 0, x.rank() - 1), {call.decide(sym::equal(x.size(-1), 1)) ? 1 : 2}));
  return length.constant().value_or(0) <= longest_in_f64 ? convert(x, f64) : widen(x);
}

/// Cut short, or filled up with zeros.
Value with_length(const Call& call, Value x, const Expr& length) {
  const graph::Conditions& conditions = call.builder().conditions();
  const Expr missing = conditions.simplify(sym::max(length - x.size(-2), 0));
  return narrow(pad(x, -2, 0, missing, 0), -2, 0, length);
}

Value dft(const Call& call) {
  const std::int64_t given = call.has_input(2) ? call.pin(call.input_size(2))
                                               : call.integer("axis", call.version() < 20 ? 1 : -2);
  const int axis = graph::checked_axis("axis", given, call[0].rank());
  Value x = move_axis(call[0], axis, -2);
  const bool inverse = call.flag("inverse");
  const bool from_half = inverse && call.flag("onesided");
  const bool to_half = !inverse && call.flag("onesided");

  const Expr usual = from_half ? x.size(-2) * 2 - 2 : x.size(-2);
  const Expr length = call.has_input(1) ? call.input_size(1) : usual;
  const Expr half = length / 2 + 1;
  x = as_signal(call, x, length);
  if (from_half) {
    // Each frequency stands for its mirror image too, except those that are their own.
    x = with_length(call, x, half);
    const Value frequency = positions(call.builder(), half, 1);
    x = where(is_equal(frequency, 0) | is_equal(frequency * 2, length), x, x * 2);
  }

  x = call_op("fft", {with_length(call, x, length), inverse});
  x = from_half ? narrow(x, -1, 0, 1) : to_half ? narrow(x, -2, 0, half) : x;
  return convert(move_axis(x, -2, axis), call[0].type());
}

/// PyTorch gives a negative real number the phase pi, which is what its models have learnt. But the
/// atan2 that it exports takes an imaginary part of 0 for a negative one, and gives -pi. So such a
/// part gets a positive error, far smaller than any that rounding makes.
Value above_the_real_axis(Value spectrum) {
  const double error = spectrum.type() == f64 ? 0x1p-104 : 0x1p-46;
  const Value is_imaginary = is_equal(positions(spectrum.builder(), 2), 1);
  const Value real_size = apply(ScalarOp::abs, {narrow(spectrum, -1, 0, 1)});
  return where(is_imaginary & is_equal(spectrum, 0), real_size * error, spectrum);
}

Value stft(const Call& call) {
  Value signal = call[0].rank() == 2 ? with_trailing(call[0], 1) : call.input(0, 3);
  const Expr step = call.input_size(1);
  const Expr length = call.has_input(3)   ? call.input_size(3)
                      : call.has_input(2) ? call[2].size(0)
                                          : signal.size(1);
  call.require(sym::both(sym::less(0, step), sym::less_equal(length, signal.size(1))),
               "frames of the length and step {} do not suit the signal {}",
               {{length, step}, signal.shape()});
  signal = as_signal(call, signal, length);

  const Value starts = positions(call.builder(), (signal.size(1) - length) / step + 1, 1) * step;
  Value frames = call.builder().gather(signal, starts + positions(call.builder(), length), 1);
  if (call.has_input(2)) {
    frames = frames * with_trailing(convert(call[2], signal.type()), 1);
  }
  const Expr count = call.flag("onesided", true) ? length / 2 + 1 : length;
  return above_the_real_axis(
      convert(narrow(call_op("fft", {frames}), -2, 0, count), call[0].type()));
}

/// Triangles whose corners are evenly spaced in mels, each at the bin below it.
Value mel_weight_matrix(const Call& call) {
  graph::Builder& builder = call.builder();
  const Expr bands = call.input_size(0);
  const Expr length = call.input_size(1);
  const auto number = [&](std::size_t input) { return convert(as_scalar(call[input]), f64); };
  const auto to_mels = [](Value hertz) { return apply(ScalarOp::log10, {hertz / 700 + 1}) * 2595; };

  const Value lowest = to_mels(number(3));
  const Value mels =
      lowest + builder.iota(f64, {bands + 2}, 0) * ((to_mels(number(4)) - lowest) / (bands + 2));
  const Value hertz = (apply(ScalarOp::pow, {10, mels / 2595}) - 1) * 700;
  const Value corners = apply(ScalarOp::floor, {hertz * (length + 1) / number(2)});
  const Value left = narrow(corners, 0, 0, bands);
  const Value peak = narrow(corners, 0, 1, bands);
  const Value right = narrow(corners, 0, 2, bands);

  const Value bin = builder.iota(f64, {length / 2 + 1, 1}, 0);
  const Value slope =
      where(is_less(bin, peak), (bin - left) / (peak - left), (right - bin) / (right - peak));
  return convert(where(is_equal(bin, peak), 1, relu(slope)),
                 element_type(call.integer("output_datatype", 1)));
}

/// The sum of cosines with these weights and alternating signs.
Value cosine_window(const Call& call, double constant, double first, double second) {
  const Expr size = call.input_size(0);
  const Value x =
      angle(positions(call.builder(), size), call.flag("periodic", true) ? size : size - 1);
  const Value cosine = apply(ScalarOp::cos, {x});
  const Value window = constant - first * cosine + second * (2 * cosine * cosine - 1);
  return convert(window, element_type(call.integer("output_datatype", 1)));
}

Value hamming_window(const Call& call) {
  return call.version() < 29
             ? cosine_window(call, 25.0 / 46, 21.0 / 46, 0)
             : cosine_window(call, call.real("alpha", 0.54F), call.real("beta", 0.46F), 0);
}

}  // namespace

Operators signal_operators() {
  return {
      {"BlackmanWindow",
       [](const Call& call) { return cosine_window(call, 0.42, 0.5, 0.08); },
       {0}},
      {"DFT", dft, {1, 2}},
      {"HammingWindow", hamming_window, {0}},
      {"HannWindow", [](const Call& call) { return cosine_window(call, 0.5, 0.5, 0); }, {0}},
      {"MelWeightMatrix", mel_weight_matrix, {0, 1}},
      {"STFT", stft, {1, 3}},
  };
}

}  // namespace braze::onnx
