// The operators whose weights come in blocks of codes. Their matmuls read a graph::Dequantize.

#include <algorithm>
#include <array>

#include "base/private_copy.h"
#include "base/rounding.h"
#include "graph/ops/loop_builder.h"
#include "graph/packing.h"
#include "onnx/narrow_types.h"
#include "onnx/operators/quantization.h"

namespace braze::onnx {
namespace {

/// MatMulNBits may then round its activations to int8.
constexpr std::int64_t int8_accuracy_level = 4;

/// What the codes of bitsandbytes stand for. The second half of FP4's are the first's negations.
constexpr std::array<float, 8> fp4_levels = {0,       1.F / 192, 2.F / 3, 1,
                                             1.F / 3, 1.F / 2,   1.F / 6, 1.F / 4};
constexpr std::array<float, 16> nf4_levels = {-1.F,
                                              -0.6961928009986877F,
                                              -0.5250730514526367F,
                                              -0.39491748809814453F,
                                              -0.28444138169288635F,
                                              -0.18477343022823334F,
                                              -0.09105003625154495F,
                                              0.F,
                                              0.07958029955625534F,
                                              0.16093020141124725F,
                                              0.24611230194568634F,
                                              0.33791524171829224F,
                                              0.44070982933044434F,
                                              0.5626170039176941F,
                                              0.7229568362236023F,
                                              1.F};

int bits_of(const Call& call) {
  const std::int64_t bits = call.count("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8) {
    fail(ErrorKind::unsupported, "codes of {} bits are not supported, only of 2, 4 or 8", bits);
  }
  return static_cast<int>(bits);
}

/// The input as a matrix, given that it is flat or has these rows.
Value as_matrix(const Call& call, std::size_t index, const std::string& name, const Expr& rows,
                const Expr& columns) {
  const Value x = call[index];
  call.require(sym::both(sym::equal(sym::product(x.shape()), rows * columns),
                         x.rank() < 2 ? 1 : sym::equal(x.size(0), rows)),
               "the " + name + " are {}, and its attributes need {}", {x.shape(), {rows, columns}});
  return call.builder().reshape(x, {rows, columns});
}

/// Of a weight or a size that the attributes give, so that their products cannot overflow.
std::int64_t extent(const Call& call, std::string_view name) {
  if (call.count(name) > INT32_MAX) {
    fail(ErrorKind::unsupported, "the attribute '{}' is {}, and the most is {}", name,
         call.count(name), INT32_MAX);
  }
  return call.count(name);
}

/// x times the transpose of the weights.
Value linear(const Call& call, Value x, Value weights, bool allows_int8) {
  call.require(x.rank() > 0 ? sym::equal(x.size(-1), weights.size(1)) : 0,
               "the input {} does not suit the weights {}", {x.shape(), weights.shape()});
  const Shape front = sizes_of(x, 0, x.rank() - 1);
  const Value y = call.builder().matmul(flatten(x, 0, x.rank() - 1), convert(weights, x.type()),
                                        {.b_transposed = true, .allows_int8 = allows_int8});
  return call.builder().reshape(y, joined(front, {weights.size(0)}));
}

/// One for each block. Integers come packed as the codes are, with each row in whole bytes.
Value zero_points(const Call& call, int bits, std::int64_t rows, std::int64_t blocks) {
  if (call[3].type() != u8) {
    return as_matrix(call, 3, "zero points", rows, blocks);
  }
  const std::int64_t length = ceil_div(blocks, 8 / bits);
  const Value packed = as_matrix(call, 3, "zero points", rows, length);
  const std::optional<SharedBytes> bytes = constant_bytes(packed);
  return bytes ? call.builder().constant(
                     u8, {rows, blocks},
                     graph::pack_rows({*bytes, bits, rows, blocks, length * 8 / bits}, blocks, 8))
               : narrow(unpacked(packed, bits), 1, 0, blocks);
}

Value matmul_n_bits(const Call& call) {
  if (call.flag("weight_prepacked")) {
    fail(ErrorKind::unsupported,
         "weights that are packed for another runtime's kernels are not supported");
  }
  const int bits = bits_of(call);
  const std::int64_t rows = extent(call, "N");
  const std::int64_t depth = extent(call, "K");
  const std::int64_t block = extent(call, "block_size");
  const std::int64_t blocks = ceil_div(depth, block);

  const Value codes = as_matrix(call, 1, "codes", rows, blocks * ceil_div(block * bits, 8));
  const Value scales = as_matrix(call, 2, "scales", rows, blocks);
  const auto zeros =
      call.has_input(3) ? std::optional(zero_points(call, bits, rows, blocks)) : std::nullopt;
  Value weights = call.builder().dequantize({bits, block}, codes, scales, zeros, depth);
  if (call.has_input(4)) {
    // Each column names its block.
    const Value groups = narrow(call.input(4, 1), 0, 0, depth);
    const auto by_group = [&](Value x) { return call.builder().gather(x, groups, 1); };
    weights = dequantized(narrow(unpacked(codes, bits), 1, 0, depth), by_group(scales),
                          zeros ? by_group(*zeros) : filled(call.builder(), 1 << (bits - 1), u8));
  }
  const bool allows_int8 = call.integer("accuracy_level", 0) == int8_accuracy_level;
  return plus_bias(call, linear(call, call[0], weights, allows_int8), 5);
}

Value with_halves_swapped(Value bytes) {
  const std::optional<SharedBytes> data = constant_bytes(bytes);
  if (!data || bytes.type() != u8) {
    return apply(ScalarOp::shift_left, {bytes, 4}) | apply(ScalarOp::shift_right, {bytes, 4});
  }
  std::string swapped(data->bytes);
  std::ranges::transform(swapped, swapped.begin(),
                         [](unsigned char byte) { return byte << 4 | byte >> 4; });
  release_pages(*data);
  return bytes.builder().constant(u8, bytes.shape(), SharedBytes::own(std::move(swapped)));
}

std::vector<float> bnb_levels(std::int64_t kind) {
  if (kind != 0 && kind != 1) {
    fail_argument("the attribute 'quant_type' is {}, and not 0 for FP4 or 1 for NF4", kind);
  }
  std::vector<float> levels(nf4_levels.begin(), nf4_levels.end());
  for (std::size_t code = 0; kind == 0 && code < fp4_levels.size(); ++code) {
    levels[code] = fp4_levels[code];
    levels[code + fp4_levels.size()] = -fp4_levels[code];
  }
  return levels;
}

/// Its blocks run on from one row into the next, unless they divide a row.
Value matmul_bnb4(const Call& call) {
  graph::Builder& builder = call.builder();
  const std::int64_t n = extent(call, "N");
  const std::int64_t k = extent(call, "K");
  const std::int64_t block = extent(call, "block_size");
  const std::int64_t rows = k % block == 0 ? n : 1;
  const std::int64_t width = n * k / rows;
  const std::int64_t blocks = ceil_div(width, block);

  Value codes = with_halves_swapped(as_matrix(call, 1, "codes", rows, ceil_div(width, 2)));
  if (width % block != 0) {
    codes = pad(codes, 1, 0, blocks * block / 2 - codes.size(1), 0);
  }
  const Value weights = builder.reshape(
      builder.dequantize({4, block, bnb_levels(call.integer("quant_type"))}, codes,
                         as_matrix(call, 2, "scales", rows, blocks), std::nullopt, width),
      {n, k});
  return call.flag("transB", true) ? linear(call, call[0], weights, false)
                                   : matmul(call[0], weights);
}

/// Only the slices that are picked are decoded, since the gather takes in the work before it.
Value gather_block_quantized(const Call& call) {
  graph::Builder& builder = call.builder();
  const bool is_bytes = call.input_type(0) == element_code(u8);
  const int bits = is_bytes ? bits_of(call) : 8;
  const Value codes = unpacked(call[0], bits);
  const int axis = call.axis(1, codes.rank(), "quantize_axis");
  const std::int64_t block = call.integer("block_size", 128) == 0 ? call.pin(codes.size(axis))
                                                                  : call.count("block_size", 128);

  Value scales = call.input(2, codes.rank());
  if (is_float(codes.type())) {
    Shape shape = codes.shape();
    shape[axis] = scales.size(axis);
    scales = builder.broadcast(scales, shape);
  }
  Value zeros = filled(builder, is_bytes ? 1 << (bits - 1) : 0, codes.type());
  if (call.has_input(3)) {
    const Value given = call.input(3, codes.rank());
    call.require(sym::equal(given.size(-1), sym::ceil_div(scales.size(-1), 8 / bits)),
                 "the zero points {} do not suit the scales {}", {given.shape(), scales.shape()});
    zeros = spread_blocks(call, narrow(unpacked(given, bits), -1, 0, scales.size(-1)),
                          codes.shape(), axis, block);
  }
  const Value table =
      dequantized(codes, spread_blocks(call, scales, codes.shape(), axis, block), zeros);

  const int picked = call.axis(0, codes.rank(), "gather_axis");
  const Value indices = wrapped(call, call[1], codes.size(picked));
  const Value exists = is_within(indices, codes.size(picked));
  const Value slices = builder.gather(table, where(exists, indices, 0), picked);
  return where(with_trailing(exists, codes.rank() - picked - 1), slices, 0);
}

int stored_bits(const TensorProto& tensor) {
  const int bits = narrow_bits(tensor.type);
  return bits != 0 ? bits : static_cast<int>(8 * size_of(element_type(tensor.type)));
}

}  // namespace

std::optional<Value> as_packed_matrix(const Call& call, DType type) {
  graph::Builder& builder = call.builder();
  const TensorProto* codes = call.initializer(0);
  const TensorProto* zeros = call.initializer(2);
  const bool has_blocks = call.integer("block_size", 0) != 0 && call[1].rank() == 2;
  if (codes == nullptr || codes->shape.size() != 2 || codes->data.bytes.empty() ||
      compute_type(type) != f32 ||
      (stored_bits(*codes) >= 8 && !(has_blocks && is_byte(call[0].type()))) ||
      (call.has_input(2) &&
       (zeros == nullptr || zeros->type != codes->type || is_float(call[0].type()))) ||
      (call[1].type() != type && narrow_bits(call.input_type(1)) == 0)) {
    return std::nullopt;
  }

  // Blocks lie along the rows, and otherwise each row has one scale.
  const bool is_transposed = (call.axis(1, 2) == 0) == has_blocks;
  const std::int64_t rows = codes->shape[is_transposed ? 1 : 0];
  const std::int64_t width = codes->shape[is_transposed ? 0 : 1];
  const int bits = stored_bits(*codes);
  const std::int64_t block = has_blocks && call.count("block_size") < width
                                 ? call.count("block_size")
                                 : ceil_div(width, 8 / bits) * (8 / bits);
  if (block * bits % 8 != 0) {
    return std::nullopt;
  }
  const std::int64_t blocks = ceil_div(width, block);

  const bool is_signed = call[0].type() == i8;
  const auto in_rows = [&](const TensorProto& tensor, std::int64_t columns) {
    const std::int64_t count =
        sym::product(Shape(tensor.shape.begin(), tensor.shape.end())).value();
    return graph::StoredMatrix{tensor.data,
                               stored_bits(tensor),
                               rows,
                               columns,
                               count == 1      ? 0
                               : is_transposed ? 1
                                               : columns,
                               count == 1      ? 0
                               : is_transposed ? rows
                                               : 1};
  };
  const unsigned flip = is_signed ? 1U << (bits - 1) : 0;
  const Value packed =
      builder.constant(u8, {rows, blocks * block * bits / 8},
                       pack_rows(in_rows(*codes, width), blocks * block, bits, flip));

  Value scales = call[1];
  if (const TensorProto* stored = call.initializer(1);
      stored != nullptr && narrow_bits(stored->type) == 0) {
    scales = builder.constant(type, {rows, blocks},
                              pack_rows(in_rows(*stored, blocks), blocks, stored_bits(*stored)));
  } else {
    scales = !has_blocks ? along(scales, 0, 2) : is_transposed ? transpose(scales, {1, 0}) : scales;
    scales = builder.broadcast(convert(scales, type), {rows, blocks});
  }

  graph::Dequantize format{bits, block};
  std::optional<Value> zero;
  if (is_float(call[0].type())) {
    format.levels = levels_of(codes->type);
  } else if (zeros != nullptr || !is_signed) {
    SharedBytes bytes = zeros != nullptr ? pack_rows(in_rows(*zeros, blocks), blocks, 8, flip)
                                         : SharedBytes::own(std::string(rows * blocks, '\0'));
    zero = builder.constant(u8, {rows, blocks}, std::move(bytes));
  }
  const Value matrix = builder.dequantize(format, packed, scales, zero, width);
  return is_transposed ? transpose(matrix, {1, 0}) : matrix;
}

Operators packed_operators() {
  return {
      {"DequantizePacked", dequantize_packed},
      {"com.microsoft.GatherBlockQuantized", gather_block_quantized},
      {"com.microsoft.MatMulBnb4", matmul_bnb4},
      {"com.microsoft.MatMulNBits", matmul_n_bits},
  };
}

}  // namespace braze::onnx
