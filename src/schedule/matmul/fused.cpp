// The operands' formulas and the epilogue become tables over a matrix's rows and columns, which the
// main loop evaluates a run of elements at a time.
#include "schedule/matmul/fused.h"

#include <algorithm>
#include <deque>
#include <memory>
#include <utility>

#include "schedule/formula/bias.h"
#include "schedule/formula/placement.h"
#include "schedule/lower/site.h"
#include "schedule/matmul/rules.h"

namespace braze::schedule {
namespace {

using Run = Contraction::Run;

/// A formula over one batch of matrices, with the group's buffers.
struct Matrices {
  Table table;
  /// An operand's value, or the term through which the epilogue reads a sum.
  TermId passing;
  /// Of a vector of one lane.
  Lanes lanes;

  Lanes with_lanes(int count) const {
    Lanes wide = lanes;
    wide.count = count;
    return wide;
  }
};

/// The sites of one run, whose row and column are the table's.
class RunSite {
 public:
  RunSite(Scope& scope, const Matrices& matrices, const Run& run)
      : row_(scope, {run.row, run.exists}),
        column_(in_batch(run.batch), {run.column, 1, matrices.with_lanes(run.lanes), run.count}) {}

  Site& operator*() { return column_; }

 private:
  Site& in_batch(const Expr& batch) {
    row_.bind(batch_index(), batch);
    return row_;
  }

  Site row_;
  Site column_;
};

Value load(KernelBuilder& builder, const Matrices& operand, const Run& run) {
  Scope scope(operand.table, builder);
  RunSite site(scope, operand, run);
  const Value value = builder.widen((*site)[operand.passing], run.lanes);
  if (operand.table.formula[operand.passing].as<Read>() != nullptr || run.exists == 1) {
    return value;
  }

  // Outside the matrix its reads are 0, but what it makes of them need not be.
  const DType type = value.type.element;
  const Value zero = builder.literal(Scalar::from_integer(compute_type(type), 0));
  return builder.cast(
      builder.apply(ScalarOp::select, {builder.index(run.exists, boolean),
                                       builder.cast(value, compute_type(type)), zero}),
      type);
}

/// The epilogue's reads that Contraction::Streams stands for.
std::vector<TermId> streamed_reads(const Matrices& epilogue) {
  const Table& table = epilogue.table;
  std::vector<TermId> reads;
  for (TermId id = 0; id < std::ssize(table.formula.terms); ++id) {
    if (id != epilogue.passing && is_streamed(table, id) &&
        mentions(table.formula[id].as<Read>()->offset, row_index())) {
      reads.push_back(id);
    }
  }
  return reads;
}

void finish(KernelBuilder& builder, const Matrices& epilogue,
            std::span<const Contraction::Sums> runs) {
  const Formula& formula = epilogue.table.formula;
  const std::vector<TermId> reads = streamed_reads(epilogue);
  Scope scope(epilogue.table, builder);
  std::deque<RunSite> sites;
  for (const auto& [run, sums, streamed] : runs) {
    Site& site = *sites.emplace_back(scope, epilogue, run);
    site.define(epilogue.passing, builder.cast(sums, formula[epilogue.passing].type));
    for (std::size_t i = 0; i < streamed.size(); ++i) {
      site.define(reads[i], streamed[i]);
    }
    for (const Write& write : formula.writes) {
      site[write.value];
    }
  }
  for (RunSite& site : sites) {
    std::ranges::for_each(formula.writes, [&](const Write& write) { (*site).write(write); });
  }
}

Contraction::Streams streams_of(const std::shared_ptr<const Matrices>& epilogue) {
  const std::vector<TermId> reads = streamed_reads(*epilogue);
  if (reads.empty()) {
    return {};
  }

  Contraction::Streams streams;
  streams.prefetch = [epilogue, reads](KernelBuilder& builder, const Run& run) {
    Scope scope(epilogue->table, builder);
    RunSite site(scope, *epilogue, run);
    for (const TermId id : reads) {
      const Read& read = *epilogue->table.formula[id].as<Read>();
      builder.prefetch(read.buffer, (*site).at(read.offset, 0));
    }
  };
  streams.load = [epilogue, reads](KernelBuilder& builder, const Run& run) {
    Scope scope(epilogue->table, builder);
    RunSite site(scope, *epilogue, run);
    std::vector<Value> values;
    for (const TermId id : reads) {
      values.push_back(builder.widen((*site)[id], run.lanes));
    }
    return values;
  };
  for (const TermId id : reads) {
    streams.types.push_back(epilogue->table.formula[id].type);
  }
  return streams;
}

class Adapter {
 public:
  Adapter(Anchored group, const AsMatmul& anchor, const device::Target& target,
          Formula Anchored::Part::* layout)
      : group_(std::move(group)), anchor_(anchor), target_(target), layout_(layout) {}

  Contraction run() && {
    const std::optional<int> bias =
        result_width(group_.anchor) == anchor_.n ? take_bias(group_, layout_) : std::nullopt;
    const auto sums = share(epilogue(), anchor_.m, anchor_.n);
    const auto a = operand(0, anchor_.a, anchor_.m);
    const auto b = operand(1, anchor_.b, anchor_.n);

    return {.kernel = kernel_taking(kernel_name(anchor_.name, sums->table.formula), group_.buffers,
                                    group_.sizes),
            .type = group_.type,
            .batch = anchor_.batch,
            .m = anchor_.m,
            .n = anchor_.n,
            .k = anchor_.k,
            .spans = spans_,
            .a = loader(0, a, anchor_.a.runs_along_k, /*is_swapped=*/!anchor_.a.runs_along_k),
            .b = loader(1, b, anchor_.b.runs_along_k, /*is_swapped=*/anchor_.b.runs_along_k),
            .epilogue = {
                [sums](KernelBuilder& builder, auto runs) { finish(builder, *sums, runs); },
                natural_lanes(sums->table, column_index(), target_.vector_bytes),
                condition_of(sums), true, bias ? bias_loader(*bias) : nullptr, streams_of(sums)}};
  }

 private:
  using Shared = std::shared_ptr<const Matrices>;
  /// A formula, and its Matrices::passing.
  using Passing = std::pair<Formula, TermId>;

  static Contraction::RunCondition condition_of(const Shared& matrices) {
    return [matrices](int lanes) { return matrices->with_lanes(lanes).best_case(matrices->table); };
  }

  /// With `is_swapped`, the matmul's rows are the table's columns.
  Contraction::Operand loader(int number, const Shared& matrices, bool runs_along_k,
                              bool is_swapped) const {
    const auto from_table = [=](KernelBuilder& builder, Run run) {
      if (is_swapped) {
        std::swap(run.row, run.column);
      }
      return load(builder, *matrices, run);
    };
    const auto* part = std::get_if<Anchored::Part>(&group_.operands[number]);
    return {from_table, runs_along_k, condition_of(matrices), group_.operand_type(number),
            part != nullptr ? part->quantized : std::nullopt};
  }

  static std::function<Value(KernelBuilder&, const Run&)> bias_loader(int buffer) {
    return [buffer](KernelBuilder& builder, const Run& run) {
      return builder.load({buffer, run.column, run.exists}, run.lanes);
    };
  }

  Shared share(Passing passing, const Expr& rows, const Expr& columns) {
    auto& [formula, term] = passing;
    std::ranges::copy(formula.spans, std::back_inserter(spans_));
    formula.buffers = group_.buffers;
    return std::make_shared<const Matrices>(
        Matrices{make_table(std::move(formula), rows, columns),
                 term,
                 {.along = column_index(), .aligned_access = !target_.is_cpu()}});
  }

  sym::Facts inside(const Expr& rows, const Expr& columns) const {
    return sym::Facts(sym::all_of({less(batch_index(), anchor_.batch), less(row_index(), rows),
                                   less(column_index(), columns)}));
  }

  /// `side` is its extent across k.
  Shared operand(int number, const AsMatmul::Operand& place, const Expr& side) {
    const Expr& rows = place.runs_along_k ? side : anchor_.k;
    const Expr& columns = place.runs_along_k ? anchor_.k : side;
    if (const int* buffer = std::get_if<int>(&group_.operands[number])) {
      const Term read{Read{*buffer, place.position, place.exists}, {}, group_.buffers[*buffer]};
      return share({Formula{.terms = {read}}, 0}, rows, columns);
    }

    const auto& part = std::get<Anchored::Part>(group_.operands[number]);
    Formula formula = at_position(part, layout_, place.position, inside(rows, columns));
    const TermId value = std::exchange(formula.writes, {})[0].value;
    return share({std::move(formula), value}, rows, columns);
  }

  Passing epilogue() const {
    auto [formula, sums] =
        epilogue_at(group_, layout_, anchor_.result_position, inside(anchor_.m, anchor_.n));
    return {std::move(formula), sums};
  }

  /// A copy, from whose epilogue the bias is taken.
  Anchored group_;
  const AsMatmul& anchor_;
  const device::Target& target_;
  Formula Anchored::Part::* layout_;
  std::vector<Expr> spans_ = anchor_.spans;
};

}  // namespace

Contraction contraction_of(const Anchored& group, const AsMatmul& anchor,
                           const device::Target& target) {
  return Adapter(group, anchor, target, &Anchored::Part::dense).run();
}

std::vector<Variant> fused_variants(const Anchored& group, const AsMatmul& anchor,
                                    const device::Target& target) {
  const auto with = [&](Formula Anchored::Part::* layout) {
    return contraction_variants(Adapter(group, anchor, target, layout).run(), target);
  };
  std::vector<Variant> all = with(&Anchored::Part::dense);
  if (!group.has_strides()) {
    return all;
  }

  for (Variant& variant : all) {
    variant.condition = both(variant.condition, equal(dense_flag(), 1));
    variant.is_slow_to_compile = !target.is_cpu();
  }
  for (Variant& variant : with(&Anchored::Part::strided)) {
    variant.name = "strided " + variant.name;
    all.push_back(std::move(variant));
  }
  return all;
}

}  // namespace braze::schedule
