// Which matmuls a GPU runs as GEMVs, and with which tilings. The numbers are from an H100.
#include <algorithm>
#include <array>
#include <bit>
#include <memory>
#include <numeric>
#include <utility>

#include "base/format.h"
#include "base/rounding.h"
#include "schedule/families.h"
#include "schedule/formula/bias.h"
#include "schedule/gemv/gemv.h"
#include "schedule/lower/lanes.h"
#include "schedule/matmul/fused.h"
#include "schedule/matmul/rules.h"

namespace braze::schedule {
namespace {

/// Those of a block, and the most blocks that share their columns.
struct Rows {
  int in_block;
  int blocks;

  int limit() const { return in_block * blocks; }
};

/// Beyond four rows, the arithmetic takes longer than the loads, and tensor cores do better.
constexpr int most_block_rows = 4;
constexpr std::array row_choices = {Rows{1, 1}, Rows{most_block_rows, 1}, Rows{most_block_rows, 4}};
/// Unless there are so few products that launches and latencies are most of the time. Packed
/// weights, whose tiles take longer, allow twice as many.
constexpr int few_products = 16 << 20;
/// A smaller matrix is no more than one tile of a matmul.
constexpr int least_side = 64;
/// The loop along k is written out, and this bounds the kernel's length.
constexpr int most_steps = 64;

constexpr int usual_threads = 256;
constexpr int most_threads = 1024;
/// Those of weights that a thread has in flight.
constexpr int loads_in_flight = 8;
/// The weights of one block. With more, the last blocks of a launch leave most units idle.
constexpr int block_bytes = 64 << 10;
/// And its multiplications, which bound the registers of several rows.
constexpr int block_products = 128 << 10;
/// Columns that a thread multiplies by each element that it reads from shared memory.
constexpr int thread_columns = 4;
/// Memory is a fifth slower in strips of a quarter of this.
constexpr int line_bytes = 128;

/// Every block computes the prologue. These allow a layer norm with a bias and a residual sum.
constexpr int most_prologue_reads = 6;
constexpr int most_prologue_terms = 80;

bool serves(const Anchor& anchor, DType type, const device::Target& target) {
  const auto* matmul = std::get_if<MatmulSizes<Expr>>(&anchor);
  return matmul != nullptr && !target.is_cpu() && target.max_block_threads >= usual_threads &&
         (is_half(type) || type == f32) && matmul->batch == 1 && !matmul->a_transposed &&
         matmul->m.bounds().lower <= row_choices.back().limit() &&
         matmul->n.constant().value_or(0) >= least_side &&
         matmul->k.constant().value_or(0) >= least_side;
}

/// Nothing unless each of its rows is one of the operand's.
std::optional<Prologue> prologue_of(const Chain& chain, const Expr& m, const Expr& k) {
  Formula formula = *chain.prologue;
  const auto reads = std::ranges::count_if(
      formula.terms, [](const Term& term) { return term.as<Read>() != nullptr; });
  if (reads > most_prologue_reads || std::ssize(formula.terms) > most_prologue_terms) {
    return std::nullopt;
  }

  const Expr position = row_index() * k + column_index();
  const sym::Facts inside(both(less(row_index(), m), less(column_index(), k)));
  const bool reduces = formula.reduces();
  if (!reduces) {
    Anchored::Part part{formula, formula, std::vector<int>(formula.buffers.size())};
    std::iota(part.buffers.begin(), part.buffers.end(), 0);
    formula = at_position(part, &Anchored::Part::dense, position, inside);
    std::ranges::for_each(formula.writes, [](Write& write) { write.per_element = true; });
  }
  Table table = reduces ? by_reduction(formula) : make_table(std::move(formula), m, k);

  const Write write = *std::ranges::find(table.formula.writes,
                                         std::get<int>(chain.group.operands[0]), &Write::buffer);
  if (table.columns != k || !write.per_element || !inside.proves(equal(write.offset, position))) {
    return std::nullopt;
  }
  return Prologue{std::move(table), write.value};
}

std::optional<Gemv> gemv_of(const Chain& chain, const device::Target& target) {
  const Anchored& group = chain.group;
  const Quantized* format = group.quantized_weights();
  const int* weights = format != nullptr ? &format->codes : std::get_if<int>(&group.operands[1]);
  if (weights == nullptr || !chain.is_for_few_rows || group.operand_type(0) != group.type ||
      group.operand_type(1) != group.type) {
    return std::nullopt;
  }

  Chain unbiased = chain;
  take_bias(unbiased.group, &Anchored::Part::dense);
  std::optional<Consumers> consumers = place_consumers(unbiased);
  if (!consumers || consumers->reduces() || !consumers->parts.width.constant()) {
    return std::nullopt;
  }

  const int lanes = target.vector_bytes / static_cast<int>(size_of(group.type));
  Gemv gemv{contraction_of(group, *as_matmul(group.anchor), target),
            std::nullopt,
            *std::move(consumers),
            *weights,
            lanes,
            lanes,
            target.dialect == device::Dialect::cuda};
  Contraction& contraction = gemv.contraction;
  const std::int64_t k = contraction.k.value();
  if (format != nullptr) {
    gemv.weight_lanes = static_cast<int>(
        std::gcd<std::int64_t>(8 * target.vector_bytes / format->bits, format->block));
    contraction.kernel.buffers[gemv.weights].element = u32;
    if (!format->levels.empty() || !contraction.b.runs_along_k || k % format->block != 0 ||
        gemv.weight_lanes < std::max(lanes, 32 / format->bits)) {
      return std::nullopt;
    }
  }
  if (k % lanes != 0 || (!contraction.b.runs_along_k && contraction.n.value() % lanes != 0)) {
    return std::nullopt;
  }

  contraction.kernel.name = kernel_name("gemv", gemv.consumers.works[0].table.formula);
  for (const Consumers::Work& work : gemv.consumers.works) {
    std::ranges::copy(work.table.formula.spans, std::back_inserter(contraction.spans));
  }
  for (std::size_t buffer = 0; buffer < chain.is_constant.size(); ++buffer) {
    contraction.kernel.buffers[buffer].is_constant = chain.is_constant[buffer];
  }
  if (chain.prologue) {
    gemv.prologue = prologue_of(chain, contraction.m, k);
    if (!gemv.prologue) {
      return std::nullopt;
    }
    contraction.kernel.name = kernel_name(contraction.kernel.name, gemv.prologue->table.formula);
    std::ranges::copy(chain.prologue->spans, std::back_inserter(contraction.spans));
  }
  return gemv;
}

/// The most columns for a block that leave nearly every unit one, and that are within those limits.
int columns_for_a_block(const Gemv& gemv, const Rows& rows, const device::Target& target) {
  const Contraction& contraction = gemv.contraction;
  const std::int64_t column_bytes = contraction.k.value() / gemv.weight_lanes * target.vector_bytes;
  const std::int64_t most = std::min(
      {rows.blocks * contraction.n.value() * 10 / 9 / target.compute_units,
       block_bytes / column_bytes, block_products / (rows.in_block * contraction.k.value())});
  return static_cast<int>(std::bit_floor<std::uint64_t>(
      std::clamp<std::int64_t>(most, gemv.part_slots(), usual_threads / most_block_rows)));
}

int largest_block(const device::Target& target) {
  const auto allowed = static_cast<int>(std::bit_floor<unsigned>(target.max_block_threads));
  return target.warp_size > 1 ? std::min(most_threads, allowed) : usual_threads;
}

/// For weights that run along k, as neighbouring threads then do.
GemvTiling along_k(const Gemv& gemv, const Rows& rows, const device::Target& target) {
  const int block_columns = columns_for_a_block(gemv, rows, target);
  const int useful = static_cast<int>(std::bit_ceil<unsigned>(gemv.runs()));

  // Where a unit has about one block, a large one hides latencies. It has registers for one row.
  const bool is_alone =
      rows.limit() == 1 && block_columns * gemv.runs() >= most_threads &&
      2 * gemv.contraction.n.value() / block_columns <= 3 * std::int64_t{target.compute_units};
  const int wanted = is_alone ? largest_block(target) : usual_threads;

  int columns = std::min(block_columns / gemv.part_slots(), thread_columns);
  while (columns > 1 && wanted * columns / block_columns > useful) {
    columns /= 2;
  }
  // A team has a thread for each of its results, even if k is too short for all.
  const int size = std::max(std::min(wanted * columns / block_columns, useful),
                            rows.in_block * columns / gemv.part_slots());
  const int threads = std::max(size * block_columns / columns, least_side);
  return {rows.in_block, rows.blocks, threads,
          {size},        columns,     std::max(loads_in_flight / columns, 1)};
}

/// For weights that run along n. A block takes a strip of one cache line, or of a half or a quarter
/// if that would leave most units idle. If there are lines enough, it takes one of each of two
/// parts.
GemvTiling along_n(const Gemv& gemv, const Rows& rows, const device::Target& target) {
  const int in_line = line_bytes / target.vector_bytes;
  const std::int64_t lines = rows.blocks * gemv.contraction.n.value() / (in_line * gemv.lanes);
  const int cuts = 2 * lines >= target.compute_units   ? 1
                   : 8 * lines >= target.compute_units ? 2
                                                       : 4;
  const int strips = gemv.part_slots() == 2 && lines >= target.compute_units ? 2 : 1;
  const int across = std::max(strips * in_line / cuts, gemv.part_slots());
  const int wanted = ceil_div(gemv.runs() * across, loads_in_flight);
  const int threads = std::clamp(static_cast<int>(std::bit_ceil<unsigned>(wanted)),
                                 std::max(rows.in_block * across / strips * gemv.lanes, least_side),
                                 largest_block(target));
  return {rows.in_block, rows.blocks,    threads, {threads / across, across},
          gemv.lanes,    loads_in_flight};
}

std::int64_t most_rows(const Contraction& contraction, const device::Target& target) {
  const bool is_packed = contraction.b.quantized.has_value();
  const std::int64_t rows =
      (is_packed ? 2 : 1) * few_products / contraction.n.value() / contraction.k.value();
  if (rows >= most_block_rows) {
    return rows;
  }
  // Packed weights take a quarter of the time to load, so only tensor cores keep up with more rows.
  const bool has_tensor_cores =
      is_half(contraction.type) && std::ranges::count(target.matrix_instructions, contraction.type,
                                                      &device::MatrixInstruction::operands) != 0;
  return is_packed && has_tensor_cores ? 1 : most_block_rows;
}

bool can_run(const Gemv& gemv, const GemvTiling& tiling) {
  const auto& [count, width, has_sets] = gemv.consumers.parts;
  // However the parts divide a block's columns, those of a team must be neighbours.
  const bool is_in_order =
      count == gemv.part_slots() && (count == 1 || width == tiling.places_in_turn(gemv));
  const bool keeps_teams = !has_sets || width.value() % tiling.columns == 0;
  const bool keeps_vectors = gemv.contraction.b.runs_along_k || width.value() % gemv.lanes == 0;
  return (is_in_order || (keeps_teams && keeps_vectors)) &&
         gemv.runs() <= most_steps * tiling.team.size;
}

Family::Variants offer(const Chain& chain, const device::Target& target) {
  std::optional<Gemv> found = gemv_of(chain, target);
  if (!found) {
    return {};
  }
  const auto gemv = std::make_shared<const Gemv>(*std::move(found));
  const Contraction& contraction = gemv->contraction;
  const Expr has_runs = gemv->prologue
                            ? Lanes{column_index(), gemv->lanes}.best_case(gemv->prologue->table)
                            : contraction.a.takes_runs(gemv->lanes);
  const Expr needs = sym::all_of({has_runs, gemv->consumers.needs, has_narrow_spans(contraction),
                                  equal(dense_flag(), 1), equal(aligned_inputs(), 1),
                                  equal(aligned_outputs(), 1)});

  Family::Variants variants;
  std::int64_t served = 0;
  for (const Rows& rows : row_choices) {
    const std::int64_t limit = std::min<std::int64_t>(rows.limit(), most_rows(contraction, target));
    if (std::exchange(served, limit) == limit) {
      break;
    }
    const GemvTiling tiling = (contraction.b.runs_along_k ? along_k : along_n)(*gemv, rows, target);
    const Expr has_few_rows = less_equal(contraction.m, limit);
    const Expr condition = both(needs, has_few_rows);
    if (condition != 0 && can_run(*gemv, tiling)) {
      variants.push_back(
          {.name = braze::format("gemv {}x{}", limit, tiling.block_columns()),
           .condition = condition,
           .build = [=] { return Kernels{{gemv_kernel(*gemv, tiling, condition, target)}}; },
           .is_slow_to_compile = true});
    }
    if (has_few_rows == 1) {
      break;
    }
  }
  return variants;
}

}  // namespace

Family gemv_family() {
  return {.takes_chains = serves, .chained_variants = offer};
}

}  // namespace braze::schedule
