#include "schedule/matmul/cpu/epilogue.h"

#include <algorithm>

#include "base/dtype.h"

namespace braze::schedule::cpu::matmul {
namespace {

/// Where elements are read one by one, more lanes would only lengthen the code.
constexpr int gathered_lanes = 4;

Expr result_rows(const Gemm& gemm) {
  const ConvolutionSizes<Expr>& sizes = gemm.convolution;
  return gemm.method == Gemm::Method::matrix
             ? gemm.batch * gemm.rows
             : sizes.batch * sizes.product(&ConvolutionSizes<Expr>::Axis::output);
}

bool is_consecutive(const Lanes& lanes, const Term& term) {
  const auto* read = term.as<Read>();
  return read != nullptr && lanes.consecutive(read->offset) == 1;
}

bool gathers(const Lanes& lanes, const Term& term) {
  const auto* read = term.as<Read>();
  return read != nullptr && (lanes.uniform(read->condition) != 1 ||
                             (lanes.uniform(read->offset) != 1 && !is_consecutive(lanes, term)));
}

/// Whether it is a literal that is only added and multiplied, which is no faster for being known.
/// Each layer of a quantised model has its own.
bool is_coefficient(const Formula& formula, TermId id) {
  using enum ScalarOp;
  const auto is_indifferent = [&](const Term& user) {
    const auto* apply = user.as<Apply>();
    return std::ranges::count(user.operands, id) == 0 ||
           (apply != nullptr && (apply->op == add || apply->op == sub || apply->op == mul));
  };
  return formula[id].as<Literal>() != nullptr && formula[id].type == f32 &&
         std::ranges::all_of(formula.terms, is_indifferent);
}

}  // namespace

Epilogue::Epilogue(const Gemm& gemm, Signature& signature)
    : gemm_(gemm),
      width_(signature.count(result_width(gemm.group.anchor))),
      columns_(gemm.groups == 1 ? width_ : signature.count(gemm.columns())),
      dense_(form_of(&Anchored::Part::dense, signature)) {
  if (gemm.group.epilogue && gemm.group.epilogue->has_strides) {
    strided_ = form_of(&Anchored::Part::strided, signature);
    is_dense_ = equal(signature.size(dense_flag(), {0, 1}), 1);
  }
}

Epilogue::Form Epilogue::form_of(PartLayout layout, Signature& signature) const {
  const Anchored& group = gemm_.group;
  const Expr width = result_width(group.anchor);
  const Expr rows = result_rows(gemm_);
  const Expr position = row_index() * width + column_index();
  auto [formula, passing] =
      epilogue_at(group, layout, position,
                  sym::Facts(both(less(row_index(), rows), less(column_index(), width))));
  map_expressions(formula, [&](const Expr& index) {
    return index == position ? row_index() * width_ + column_index() : index;
  });

  // Two vectors at a time hide some of the latency of a long formula.
  const TileShape& tile = gemm_.tile;
  const bool has_pairs = tile.vectors % 2 == 0 && divisible(gemm_.columns(), 2 * tile.lanes) == 1;
  Lanes lanes = lanes_along(column_index(), has_pairs ? 2 * tile.lanes : tile.lanes);
  if (gemm_.groups != 1 && divisible(gemm_.columns(), lanes.count) != 1) {
    lanes.shift = sym::symbol("$unknown");
  }
  if (std::ranges::any_of(formula.terms, [&](const Term& term) { return gathers(lanes, term); })) {
    lanes.count = std::min(lanes.count, gathered_lanes);
  }

  std::vector<std::pair<TermId, Expr>> coefficients;
  for (TermId id = 0; id < std::ssize(formula.terms); ++id) {
    if (is_coefficient(formula, id)) {
      const auto bits = static_cast<std::int64_t>(formula[id].as<Literal>()->value.bits());
      coefficients.emplace_back(id, signature.size(bits));
    }
  }
  return {make_table(std::move(formula), rows, width), passing, lanes, std::move(coefficients)};
}

Range Epilogue::columns_of(KernelBuilder& builder, const Part& part, const Expr& left) const {
  const int width = gemm_.tile.width();
  const Expr first = at_least(builder, 0, part.group * columns_ + left);
  return {first, first + (divisible(gemm_.columns(), width) == 1
                              ? width
                              : builder.name(min(columns_ - left, width), {1, width}))};
}

void Epilogue::prefetch(KernelBuilder& builder, const Expr& row, const Range& columns) const {
  const auto lines_of = [&](int buffer, const Expr& offset) {
    const Expr first = substitute(offset, {{row_index(), row}, {column_index(), columns.begin}});
    const int line = line_bytes / static_cast<int>(size_of(formula().buffers[buffer]));
    for (int column = 0; column < gemm_.tile.width(); column += line) {
      builder.prefetch(buffer, first + column);
    }
  };

  for (TermId id = 0; id < std::ssize(formula().terms); ++id) {
    const auto* read = formula()[id].as<Read>();
    if (id != dense_.passing && is_consecutive(dense_.lanes, formula()[id]) &&
        mentions(read->offset, row_index())) {
      lines_of(read->buffer, read->offset);
    }
  }
  for (const Write& write : formula().writes) {
    lines_of(write.buffer, write.offset);
  }
}

void Epilogue::finish(KernelBuilder& builder, const Expr& row, const Range& columns,
                      const loops::Access& sums) const {
  builder.branch(
      is_dense_, [&] { finish(builder, dense_, row, columns, sums); },
      [&] {
        if (strided_) {
          finish(builder, *strided_, row, columns, sums);
        }
      });
}

void Epilogue::finish(KernelBuilder& builder, const Form& form, const Expr& row,
                      const Range& columns, const loops::Access& sums) const {
  const Formula& formula = form.table.formula;
  const int lanes = form.lanes.count;
  const bool is_whole = divisible(gemm_.columns(), lanes) == 1;
  const Expr count = columns.end - columns.begin;

  Scope scope(form.table, builder);
  builder.loop(0, count, lanes, [&](const Expr& column) {
    Site whole_row(scope, {row});
    for (const auto& [id, bits] : form.coefficients) {
      whole_row.define(id, builder.bitcast(builder.index(bits, u32), f32));
    }
    Site site(whole_row, {columns.begin + column, 1, form.lanes,
                          is_whole ? std::nullopt : std::optional(count - column)});
    site.define(form.passing, builder.cast(builder.load({sums.buffer, sums.index + column}, lanes),
                                           formula[form.passing].type));
    // A result may take the place of what another reads.
    for (const Write& write : formula.writes) {
      site[write.value];
    }
    std::ranges::for_each(formula.writes, [&](const Write& write) { site.write(write); });
  });
}

}  // namespace braze::schedule::cpu::matmul
