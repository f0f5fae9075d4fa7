#include "schedule/cpu/offers.h"
#include <algorithm>
#include <bit>
#include "base/dtype.h"
#include "schedule/formula/indexing.h"

namespace braze::schedule::cpu {
namespace {

/// Sixteen cache lines of f32, of which two may be partial.
constexpr int least_streamed_stretch = 256;

/// LLVM turns a division by a constant into a product by itself.
bool divides_by_size(const Expr& expr) {
  const bool divides = expr.kind() == sym::Kind::floor_div || expr.kind() == sym::Kind::mod;
  return (divides && !expr.operands()[1].constant()) ||
         std::ranges::any_of(expr.operands(), divides_by_size);
}

/// Addresses have 64 bits in any case, so only vectors of indices and divisions gain by having 32.
bool gains_by_narrow_indices(const Formula& formula) {
  const auto gains = [](const Term& term) {
    const auto* reduce = term.as<Reduce>();
    return term.as<Index>() != nullptr || term.as<Check>() != nullptr ||
           std::ranges::any_of(expressions_of(term), divides_by_size) ||
           (reduce != nullptr &&
            (reduce->reducer == Reducer::first_max || reduce->reducer == Reducer::first_min));
  };
  return std::ranges::any_of(formula.terms, gains) ||
         std::ranges::any_of(formula.writes, divides_by_size, &Write::offset);
}

}  // namespace

void Offers::add(const std::string& name, const Build& build, const Nest& nest, Style style,
                 const Expr& condition) {
  style.condition = both(style.condition, condition);
  if (style.condition != 0 && (variants_.empty() || variants_.back().condition != 1)) {
    variants_.push_back({name, style.condition, [=] { return build(nest, style); }});
  }
}

Style Offers::vectors(const Expr& extent) const {
  const int widest = std::max(target_.vector_bytes / static_cast<int>(size_of(f32)), 8);
  const auto longest =
      static_cast<unsigned>(std::clamp<std::int64_t>(extent.bounds().upper, 1, widest));
  // A group that reads none of the caller's tensors is always dense.
  return {.condition = to_string(dense_) == to_string(strided_) ? 1 : equal(dense_flag(), 1),
          .lanes = static_cast<int>(std::bit_ceil(longest)),
          .threads = target_.compute_units};
}

Style Offers::narrow(const Nest& nest, const Expr& along) const {
  Style style = vectors(along == row_index() ? nest.table.rows : nest.table.columns);
  // With no condition, a variant is its group's fallback too, and a first call compiles only it.
  if (!gains_by_narrow_indices(nest.table.formula)) {
    return style;
  }

  std::vector<Expr> needs = {style.condition};
  for (const Expr& span : dense_.spans) {
    needs.push_back(less_equal(span, max_narrow_span));
  }
  style.index_type = i32;
  style.condition = all_of(needs);
  return style;
}

Style Offers::tuned(const Nest& nest, const Expr& along) const {
  Style style = narrow(nest, along);
  style.condition = both(style.condition, lanes_along(along, style.lanes).best_case(nest.table));
  return style;
}

Style Offers::streaming(Style style, const Nest& nest, const Expr& along) const {
  std::int64_t written = 0;
  for (const Write& write : nest.table.formula.writes) {
    written +=
        write.per_element ? static_cast<std::int64_t>(size_of(dense_.buffers[write.buffer])) : 0;
  }
  std::int64_t moved = written;
  for (TermId id = 0; id < nest.table.formula.terms.size(); ++id) {
    moved += is_stream(nest, id, along)
                 ? static_cast<std::int64_t>(size_of(nest.table.formula[id].type))
                 : 0;
  }

  // A masked store into a cache line that a streaming store wrote is very slow, so ragged stretches
  // must be long.
  const Expr& extent = along == row_index() ? nest.table.rows : nest.table.columns;
  const auto stretches = std::ssize(nest.breaks) + 1;
  const Expr is_even = divisible(extent, style.lanes * stretches);
  const Expr suits =
      written == 0 ? 1
                   : sym::any_of({is_even, less_equal(least_streamed_stretch * stretches, extent)});

  style.streams = true;
  style.condition = moved == 0 || nest.has_many_breaks()
                        ? 0
                        : sym::all_of({style.condition, suits,
                                       less(3 * target_.cache_bytes / 2 / moved, nest.elements())});
  return style;
}

}  // namespace braze::schedule::cpu
