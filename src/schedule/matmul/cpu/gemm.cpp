// The rules that choose a method, the instructions and a tile.
#include "schedule/matmul/cpu/gemm.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

#include "base/dtype.h"
#include "loops/dot_instruction.h"
#include "symbolic/facts.h"

namespace braze::schedule::cpu::matmul {
namespace {

using Convolution = ConvolutionSizes<Expr>;
using device::Target;

/// Each row's address takes one of x86's 15 general registers.
constexpr int most_tile_rows = 10;
/// The time of a product in tiles of 1, 2, 3... vectors, as measured on Zen 5. A narrow tile loads
/// more of the rows for each, and a wide one more of the weights.
constexpr std::array relative_times = {1.25, 1.06, 1.02, 1.0, 1.04};
/// With 16 registers, a wider tile would have too few rows.
constexpr int most_vectors_in_few_registers = 3;

/// The sums of longer blocks of quantised weights are scaled in pieces, at no cost to speak of.
constexpr std::int64_t longest_block = 256;

/// With fewer channels or filters, Winograd's transforms cost what his method saves.
constexpr int least_winograd_channels = 16;
/// With fewer pixels, the time is that of reading the weights, which he makes 16/9 as many.
constexpr int least_winograd_pixels = 25;

int vector_registers(const Target& target) {
  return target.vector_bytes == 64 || target.triple.starts_with("aarch64") ? 32 : 16;
}

/// The tallest tile of this width that the target's registers hold beside `other_registers`.
int tile_rows(int vectors, int other_registers, const Target& target) {
  return std::min((vector_registers(target) - other_registers) / vectors, most_tile_rows);
}

bool always(const Expr& condition) {
  return condition == 1;
}

Expr round_up(const Expr& count, std::int64_t multiple) {
  return always(divisible(count, multiple)) ? count : ceil_div(count, multiple) * multiple;
}

/// `has_pairs`: whether every segment ends with a whole pair. Unlike an integer, a float beyond the
/// end would spoil the sum even by a weight of 0.
Arithmetic arithmetic_for(DType a, DType b, DType result, bool has_pairs, const Target& target) {
  if (is_byte(a) && is_byte(b)) {
    if (loops::has_dot(target, a, b)) {
      return {a, b, i32, 4};
    }
    // AVX2's own product of bytes saturates.
    if (loops::has_dot(target, i16, i16)) {
      return {i16, i16, i32, 2};
    }
  }
  if (a == bf16 && b == bf16 && has_pairs && loops::has_dot(target, a, b)) {
    return {a, b, f32, 2};
  }
  const DType type = is_integer(result) && size_of(result) < 4 ? i32 : compute_type(result);
  return {type, type, type};
}

int lanes_of(DType sums, const Expr& columns, const Target& target) {
  constexpr int least_vector_bytes = 16;
  const auto bytes = static_cast<int>(size_of(sums));
  const auto lanes = std::clamp<std::int64_t>(columns.bounds().upper, least_vector_bytes / bytes,
                                              target.vector_bytes / bytes);
  return static_cast<int>(std::bit_ceil(static_cast<unsigned>(lanes)));
}

/// The one that covers the columns soonest.
TileShape tile_for(DType sums, const Expr& columns, const Target& target) {
  const int lanes = lanes_of(sums, columns, target);
  const bool has_few = vector_registers(target) < 32;
  const auto time = [&](int vectors) {
    const std::int64_t width = std::int64_t{vectors} * lanes;
    const double covered = columns.constant() ? double(round_up(columns, width).value()) : 1;
    return covered * (has_few && vectors > 1 ? 1 : relative_times[vectors - 1]);
  };

  int best = 1;
  const int most = has_few ? most_vectors_in_few_registers : int{relative_times.size()};
  for (int vectors = 2; vectors <= most; ++vectors) {
    best = time(vectors) < time(best) ? vectors : best;
  }
  return {lanes, best, tile_rows(best, best + 1, target)};
}

int most_folded_columns(const Target& target) {
  return vector_registers(target) < 32 ? 2 : 4;
}

/// Turns the vectors along the depth, if they have no dot products and segments fill them twice.
bool fold(Gemm& gemm, int columns, const Target& target) {
  const int lanes = target.vector_bytes / static_cast<int>(size_of(gemm.arithmetic.sums));
  gemm.folds = gemm.arithmetic.depth == 1 && gemm.length.bounds().upper >= 2 * lanes;
  if (gemm.folds) {
    gemm.arithmetic.depth = lanes;
    gemm.tile = {1, columns, std::min(tile_rows(columns, columns + 1, target), few_rows)};
  }
  return gemm.folds;
}

/// A few columns would leave most lanes idle.
void fold_if_narrow(Gemm& gemm, const Target& target) {
  const std::int64_t columns = gemm.columns().constant().value_or(0);
  if (0 < columns && columns <= most_folded_columns(target)) {
    fold(gemm, static_cast<int>(columns), target);
  }
}

void describe_quantized(Gemm& gemm, const Quantized& codes, const Target& target) {
  const int codes_in_byte = 8 / codes.bits;
  std::int64_t block = std::min(codes.block, longest_block);
  while (codes.block % block != 0 || block % codes_in_byte != 0) {
    --block;
  }
  gemm.block = static_cast<int>(block);
  gemm.length = codes.blocks * codes.block;

  gemm.arithmetic = {f32, f32, f32};
  if (codes.allows_int8 && codes.levels.empty() && block % quantized_lanes == 0 &&
      !std::get<MatmulSizes<Expr>>(gemm.group.anchor).a_transposed) {
    const DType signed_if_possible = codes.bits < 8 ? i8 : u8;
    const DType b = loops::has_dot(target, i8, u8) ? u8 : signed_if_possible;
    if (const Arithmetic bytes = arithmetic_for(i8, b, i32, true, target); bytes.depth > 1) {
      gemm.arithmetic = bytes;
    }
  }

  const Expr bytes = gemm.length / codes_in_byte;
  gemm.weights = {codes.codes, 1, 1, bytes, gemm.columns(), 0, 0, true, bytes};
  gemm.expands = is_float(gemm.arithmetic.sums);
  gemm.tile = tile_for(f32, gemm.columns(), target);
  if (!gemm.expands) {
    // Each sum has a register for its block and one for its total.
    gemm.tile.vectors = std::min(gemm.tile.vectors, 2);
    gemm.tile.rows = std::max(tile_rows(2 * gemm.tile.vectors, 6, target), 3);
  }
}

void describe(Gemm& gemm, const MatmulSizes<Expr>& matmul, const Target& target) {
  const auto& [batch, m, n, k, a_transposed, b_transposed] = matmul;
  gemm.batch = batch;
  gemm.rows = m;
  gemm.weights.columns = n;
  if (const Quantized* codes = gemm.group.quantized_weights()) {
    describe_quantized(gemm, *codes, target);
  } else {
    const int weights = std::get<int>(gemm.group.operands[1]);
    gemm.weights = {weights, batch, 1, k, n, k * n, 0, b_transposed, b_transposed ? k : n};
    gemm.arithmetic = arithmetic_for(gemm.left_type(), gemm.group.buffers[weights], gemm.group.type,
                                     /*has_pairs=*/true, target);
    gemm.tile = tile_for(gemm.arithmetic.sums, n, target);
    gemm.length = round_up(k, gemm.arithmetic.depth);
    fold_if_narrow(gemm, target);

    // Packing would change nothing, or only the pitch of a single panel.
    gemm.reads_in_place =
        !gemm.group.is_packed && (gemm.folds ? b_transposed || n == 1
                                             : !b_transposed && gemm.arithmetic.depth == 1 &&
                                                   always(less_equal(n, gemm.tile.width())));
  }
  gemm.is_staged = a_transposed || gemm.left_type() != gemm.arithmetic.a || gemm.length != k;
}

/// Audio often comes as images of one row or one column.
Convolution without_points(Convolution sizes) {
  for (std::size_t i = sizes.axes.size(); i-- > 0 && sizes.axes.size() > 1;) {
    const Convolution::Axis& axis = sizes.axes[i];
    if (axis.input == 1 && axis.output == 1 && axis.kernel == 1 && axis.before == 0) {
      sizes.axes.erase(sizes.axes.begin() + static_cast<std::ptrdiff_t>(i));
    }
  }
  return sizes;
}

bool may_pad(const Convolution::Axis& axis) {
  const Expr last = (axis.output - 1) * axis.stride + (axis.kernel - 1) * axis.dilation;
  return !sym::Facts(less(0, axis.output))
              .proves(both(less_equal(axis.before, 0), less(last - axis.before, axis.input)));
}

bool suits_winograd(const Gemm& gemm) {
  const Convolution& sizes = gemm.convolution;
  const auto is_plain = [](const Convolution::Axis& axis) {
    return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1 &&
           axis.output.bounds().upper > 1;
  };
  return gemm.group.is_packed && gemm.arithmetic.b == f32 && !sizes.transposed &&
         sizes.axes.size() == 2 && std::ranges::all_of(sizes.axes, is_plain) &&
         always(less_equal(least_winograd_channels,
                           min(sizes.channels, sizes.filters) / sizes.groups)) &&
         sizes.product(&Convolution::Axis::output).bounds().upper >= least_winograd_pixels;
}

/// Whether groups that would each leave part of a vector empty can fill it together.
bool can_join_groups(const Gemm& gemm, const Target& target) {
  const Convolution& sizes = gemm.convolution;
  const int lanes = lanes_of(gemm.arithmetic.sums, sizes.filters, target);
  const std::int64_t each = (sizes.filters / sizes.groups).constant().value_or(lanes);
  return gemm.arithmetic.depth == 1 && !sizes.transposed && sizes.channels == sizes.filters &&
         each > 0 && each < lanes && lanes % each == 0 && always(divisible(sizes.filters, lanes));
}

void describe(Gemm& gemm, const Convolution& given, const Target& target) {
  const Convolution& sizes = gemm.convolution = without_points(given);
  const Expr channels = sizes.channels / sizes.groups;
  const Expr filters = sizes.filters / sizes.groups;
  const Expr taps = sizes.product(&Convolution::Axis::kernel);
  const int weights = std::get<int>(gemm.group.operands[1]);

  gemm.arithmetic = arithmetic_for(gemm.left_type(), gemm.group.buffers[weights], gemm.group.type,
                                   always(divisible(channels, 2)), target);
  gemm.method = suits_winograd(gemm) ? Gemm::Method::winograd : Gemm::Method::windows;
  gemm.joins_groups = can_join_groups(gemm, target);
  gemm.joins_taps = gemm.method == Gemm::Method::windows && !sizes.transposed &&
                    sizes.groups == 1 && sizes.axes.back().dilation == 1;
  gemm.groups = gemm.joins_groups ? 1 : sizes.groups;

  Expr length = channels;
  for (const Convolution::Axis& axis : sizes.axes) {
    if (sizes.transposed) {
      const std::int64_t stride = axis.stride.value();
      gemm.phases = gemm.phases * stride;
      gemm.segments =
          gemm.segments * ceil_div(axis.kernel, stride / std::gcd(stride, axis.dilation.value()));
    } else if (gemm.joins_taps && &axis == &sizes.axes.back()) {
      length = length * axis.kernel;
    } else {
      gemm.segments = gemm.segments * axis.kernel;
    }
  }
  gemm.length = round_up(length, gemm.arithmetic.depth);

  gemm.weights = {.buffer = weights,
                  .matrices = gemm.groups,
                  .segments = sizes.transposed ? taps : gemm.segments,
                  .length = length,
                  .columns = sizes.filters / gemm.groups,
                  .matrix_stride = filters * taps * channels,
                  .segment_stride = sizes.transposed ? filters : length,
                  .runs_along_depth = !sizes.transposed,
                  .stride = taps * (sizes.transposed ? filters : channels)};
  gemm.tile = tile_for(gemm.arithmetic.sums, gemm.columns(), target);
  if (gemm.joins_groups) {
    gemm.tile = {gemm.tile.lanes, 1, tile_rows(1, 2 * static_cast<int>(length.value()), target)};
  } else {
    fold_if_narrow(gemm, target);
  }

  const Convolution window = window_of(gemm);
  gemm.rows = sizes.batch * window.product(&Convolution::Axis::output);
  gemm.is_staged = gemm.left_type() != gemm.arithmetic.a || gemm.length != length ||
                   std::ranges::any_of(window.axes, may_pad);
  if (gemm.method == Gemm::Method::winograd) {
    gemm.segments = window.product(&Convolution::Axis::kernel);
    gemm.is_staged = true;
  }
}

}  // namespace

std::optional<Gemm> gemm_of(const Anchored& group, const Target& target) {
  if (!target.is_cpu()) {
    return std::nullopt;
  }
  Gemm gemm{group, target.compute_units, target.vector_bytes};
  if (const auto* matmul = std::get_if<MatmulSizes<Expr>>(&group.anchor)) {
    describe(gemm, *matmul, target);
  } else if (const auto* convolution = std::get_if<Convolution>(&group.anchor)) {
    describe(gemm, *convolution, target);
  } else {
    return std::nullopt;
  }
  return gemm;
}

std::optional<Gemm> for_few_rows(Gemm gemm, const Target& target) {
  if (gemm.expands) {
    gemm.expands = false;
    gemm.tile.rows = std::max(tile_rows(2 * gemm.tile.vectors, 2 * gemm.tile.vectors, target), 2);
    return gemm;
  }
  if (gemm.method != Gemm::Method::matrix || gemm.group.is_packed || gemm.block > 0 ||
      gemm.reads_in_place || gemm.arithmetic.depth > 1) {
    return std::nullopt;
  }

  if (gemm.weights.runs_along_depth && !fold(gemm, most_folded_columns(target), target)) {
    return std::nullopt;
  }
  gemm.reads_in_place = true;
  return gemm;
}

std::optional<Gemm> for_one_row(const Gemm& gemm, const Target& target) {
  // Memory gives the rows of unpacked weights sooner in long runs.
  std::optional<Gemm> wide = for_few_rows(gemm, target);
  const int vectors = vector_registers(target) / 2;
  if (!wide || !wide->reads_in_place || wide->folds ||
      gemm.columns().bounds().upper < std::int64_t{gemm.threads} * vectors * gemm.tile.lanes) {
    return std::nullopt;
  }
  wide->rows = 1;
  wide->tile = {gemm.tile.lanes, vectors, 1};
  return wide;
}

Convolution window_of(const Gemm& gemm) {
  Convolution window = gemm.convolution;
  for (Convolution::Axis& axis : window.axes) {
    const auto [input, output, kernel, stride, dilation, before] = axis;
    if (gemm.method == Gemm::Method::winograd) {
      axis = {input, ceil_div(output, 2), 4, 2, 1, before};
    } else if (window.transposed) {
      const Expr behind = (max(kernel - 1, 0) * dilation - before) / stride;
      const Expr ahead = (stride - 1 + before) / stride;
      axis = {input, ceil_div(output, stride), behind + 1 + ahead, 1, 1, behind};
    }
  }
  window.transposed = false;
  return window;
}

}  // namespace braze::schedule::cpu::matmul
