#include "schedule/formula/consumers.h"

#include <algorithm>
#include <map>

#include "schedule/formula/indexing.h"
#include "schedule/formula/inverse_view.h"
#include "schedule/formula/placement.h"
#include "schedule/formula/quotients.h"
#include "symbolic/tape.h"

namespace braze::schedule {
namespace {

/// As many as an LSTM has gates.
constexpr int most_parts = 4;

Expr transposed(const Expr& index) {
  return substitute(index, {{row_index(), column_index()}, {column_index(), row_index()}});
}

/// For each of a consumer's reads of what the anchored group writes, a number of parts.
using PartsOfReads = std::map<TermId, int>;

class Placer {
 public:
  explicit Placer(const Chain& chain)
      : chain_(chain),
        columns_(result_width(chain.group.anchor)),
        rows_(exact_quotient(result_count(chain.group.anchor), columns_).value_or(0)),
        position_(row_index() * columns_ + column_index()),
        inside_(both(less(row_index(), rows_), less(column_index(), columns_))),
        epilogue_(epilogue_at(chain.group, &Anchored::Part::dense, position_, inside_).formula) {
    placed_.needs = both(less(0, rows_), less(0, columns_));
  }

  std::optional<Consumers> run() && {
    const bool reduces = std::ranges::any_of(chain_.consumers, [](const Formula& consumer) {
      return consumer.reduces() && !consumer.scatter;
    });
    if (!(reduces ? place_reduction() : place_pointwise()) || placed_.needs == 0 ||
        placed_.works.empty()) {
      return std::nullopt;
    }
    return std::move(placed_);
  }

 private:
  void require(const Expr& condition) { placed_.needs = both(placed_.needs, condition); }

  std::vector<TermId> reads_of_result(const Formula& consumer) const {
    std::vector<TermId> reads;
    for (TermId id = 0; id < std::ssize(consumer.terms); ++id) {
      const Read* read = consumer[id].as<Read>();
      if (read != nullptr && std::ranges::count(epilogue_.writes, read->buffer, &Write::buffer)) {
        reads.push_back(id);
      }
    }
    return reads;
  }

  bool place_reduction() {
    if (chain_.consumers.size() > 1) {
      return false;
    }
    const Table table = by_reduction(with_row_divisors_inverted(chain_.consumers[0]));
    const std::vector<TermId> reads = reads_of_result(table.formula);
    const auto reads_each_element = [&] {
      return std::ranges::all_of(reads, [&](TermId id) {
        return inside_.proves(equal(oriented(table.formula[id].as<Read>()->offset), position_));
      });
    };
    if (!reads_each_element()) {
      placed_.is_transposed = true;
      if (!reads_each_element() || table.passes.size() > 1) {
        return false;
      }
    }
    const auto [rows, columns] = extents();
    require(both(equal(table.rows, rows), equal(table.columns, columns)));

    PartsOfReads parts;
    std::ranges::for_each(reads, [&](TermId id) { parts[id] = 0; });
    placed_.marks = {oriented(position_)};
    epilogues_ = {epilogue_};
    map_expressions(epilogues_[0], [&](const Expr& expr) { return oriented(expr); });
    add_work(table.formula, parts, 1, /*storing=*/0);
    return placed_.reduces();
  }

  /// From the result's rows and columns to the work's, or back.
  Expr oriented(const Expr& expr) const { return placed_.is_transposed ? transposed(expr) : expr; }

  /// The work's rows and columns.
  std::pair<Expr, Expr> extents() const {
    return placed_.is_transposed ? std::pair(columns_, rows_)
                                 : std::pair(rows_, columns_ / placed_.parts.count);
  }

  bool place_pointwise() {
    std::vector<PartsOfReads> distances;
    for (const Formula& consumer : chain_.consumers) {
      const std::optional<PartsOfReads> own = measure_distances(consumer);
      if (!own) {
        return false;
      }
      distances.push_back(*own);
    }
    divide_columns();

    for (std::size_t i = 0; i < distances.size(); ++i) {
      if (!place(chain_.consumers[i], distances[i])) {
        return false;
      }
    }
    const auto is_kept = [&](const Write& write) { return !is_transient(write); };
    for (int part = 0; part < placed_.parts.count; ++part) {
      if (std::ranges::any_of(epilogue_.writes, is_kept)) {
        add_work(Formula(), {}, 1, part);
      }
    }
    return true;
  }

  /// How many parts each read lies beyond the first. This decides the parts' width, and raises
  /// their count to what the consumer is seen to need.
  std::optional<PartsOfReads> measure_distances(const Formula& consumer) {
    ColumnParts& parts = placed_.parts;
    const std::vector<TermId> reads = reads_of_result(consumer);
    std::vector<Expr> gaps;
    for (const TermId id : reads) {
      gaps.push_back(consumer[id].as<Read>()->offset - consumer[reads[0]].as<Read>()->offset);
    }
    const auto is_unit = [&](const Expr& width) {
      return is_size(width) && width != 0 && std::ranges::all_of(gaps, [&](const Expr& gap) {
               const std::optional<Expr> count = exact_quotient(gap, width);
               return count && std::abs(count->constant().value_or(most_parts)) < most_parts;
             });
    };
    if (const auto gap = std::ranges::find_if(gaps, is_unit);
        gap != gaps.end() && parts.count == 1) {
      parts = {2, gap->bounds().upper <= 0 ? -*gap : *gap};
    }
    if (reads.empty() || !is_unit(parts.width) ||
        (parts.count == 1 && std::ranges::count(gaps, 0) != std::ssize(gaps))) {
      return std::nullopt;
    }

    PartsOfReads distances;
    std::vector<int> certain;
    for (std::size_t i = 0; i < reads.size(); ++i) {
      distances[reads[i]] = static_cast<int>(exact_quotient(gaps[i], parts.width)->value());
      if (consumer[reads[i]].as<Read>()->condition == 1) {
        certain.push_back(distances[reads[i]]);
      }
    }
    if (!certain.empty()) {
      const auto [least, most] = std::ranges::minmax(certain);
      parts.count = std::max(parts.count, most - least + 1);
    }
    return distances;
  }

  void divide_columns() {
    ColumnParts& parts = placed_.parts;
    if (parts.count > 1) {
      const Expr set = parts.count * parts.width;
      parts.has_sets = set.constant() && columns_ != set;
      require(parts.count > most_parts ? 0
              : parts.has_sets         ? divisible(columns_, set)
                                       : equal(columns_, set));
    }
    for (int part = 0; part < parts.count; ++part) {
      Formula epilogue = epilogue_;
      map_expressions(epilogue, [&](const Expr& expr) { return in_part(expr, part); });
      epilogues_.push_back(std::move(epilogue));
      placed_.marks.push_back(in_part(position_, part));
    }
  }

  /// From the result's rows and columns to its rows and the places of one part.
  Expr in_part(const Expr& expr, int part) const {
    const ColumnParts& parts = placed_.parts;
    if (parts.count == 1) {
      return inside_.simplify(expr);
    }

    // Proofs go further with these two apart.
    const Expr set = parts.has_sets ? sym::symbol("$set") : 0;
    const Expr offset = sym::symbol("$offset");
    const Expr column = (set * parts.count + part) * parts.width + offset;
    const sym::Facts facts(
        sym::all_of({less(row_index(), rows_), less(offset, parts.width), less(column, columns_)}));
    sym::Substitution places = {{offset, parts.offset_of(column_index())}};
    if (parts.has_sets) {
      places[set] = parts.set_of(column_index());
    }
    return substitute(facts.simplify(substitute(expr, {{column_index(), column}})), places);
  }

  /// Each of the consumer's points belongs to the element in the middle of those that it reads.
  bool place(Formula consumer, const PartsOfReads& distances) {
    const auto [least, most] =
        std::ranges::minmax_element(distances, {}, &PartsOfReads::value_type::second);
    const int shift = (most->second - least->second) / 2;
    const int middle = least->second + shift;
    const Expr offset = consumer[least->first].as<Read>()->offset + shift * placed_.parts.width;
    const std::optional<InverseView> view = invert_view(consumer.axes, offset, rows_, columns_);
    if (!view) {
      return false;
    }
    require(view->needs);
    consumer.axes.clear();

    for (int part = 0; part < placed_.parts.count; ++part) {
      const auto here = [&](const Expr& expr) {
        return in_part(substitute(expr, view->indices), part);
      };
      const Expr exists = here(view->exists);
      if (exists == 0) {
        continue;
      }

      Formula formula = consumer;
      map_expressions(formula, here);
      PartsOfReads parts;
      for (const auto& [id, distance] : distances) {
        const int own = part + distance - middle;
        Expr& condition = std::get<Read>(formula.terms[id].operation).condition;
        if (own >= 0 && own < placed_.parts.count) {
          parts[id] = own;
        } else if (holds_at_no_place(condition)) {
          condition = 0;
        } else {
          return false;
        }
      }
      add_work(std::move(formula), parts, exists, std::nullopt);
    }
    return true;
  }

  /// By trying them all, since no proof sees that a rotation of a head's front stays within it.
  bool holds_at_no_place(const Expr& condition) const {
    const std::vector<Expr> place = {column_index()};
    if (!columns_.constant() || symbols_of(condition) != place) {
      return condition == 0;
    }
    const sym::Tape tape(place, {&condition, 1});
    std::int64_t holds = 0;
    for (std::int64_t at = 0; holds == 0 && at < columns_.value() / placed_.parts.count; ++at) {
      tape.evaluate({&at, 1}, {&holds, 1});
    }
    return holds == 0;
  }

  bool is_transient(const Write& write) const {
    return std::ranges::count(chain_.transient, write.buffer) != 0;
  }

  /// Puts the epilogue in place of those reads. It may also store what others need of one part.
  void add_work(Formula formula, const PartsOfReads& parts, const Expr& exists,
                std::optional<int> storing) {
    std::vector<TermId> starts;
    for (const Formula& epilogue : epilogues_) {
      const TermId start = starts.emplace_back(std::ssize(formula.terms));
      for (Term term : epilogue.terms) {
        std::ranges::for_each(term.operands, [&](TermId& operand) { operand += start; });
        formula.terms.push_back(std::move(term));
      }
    }
    for (Write write : storing ? epilogues_[*storing].writes : std::vector<Write>()) {
      if (!is_transient(write)) {
        write.value += starts[*storing];
        formula.writes.push_back(write);
      }
    }

    const auto inlined = [&](TermId id, TermTable& terms,
                             const Remake& remake) -> std::optional<TermId> {
      const Read* read = formula[id].as<Read>();
      if (read != nullptr && read->condition == 0) {
        return terms.literal(Scalar::from_integer(formula[id].type, 0));
      }
      if (!parts.contains(id)) {
        return std::nullopt;
      }
      const std::vector<Write>& writes = epilogues_[parts.at(id)].writes;
      return remake(starts[parts.at(id)] +
                    std::ranges::find(writes, read->buffer, &Write::buffer)->value);
    };
    formula.buffers = chain_.group.buffers;
    formula.sizes = chain_.group.sizes;
    const auto [rows, columns] = extents();
    placed_.works.push_back({make_table(rewrite_terms(formula, inlined), rows, columns), exists});
  }

  const Chain& chain_;
  const Expr columns_;
  const Expr rows_;
  const Expr position_;
  const sym::Facts inside_;
  /// Over the result's rows and columns, and then for each part over the places.
  const Formula epilogue_;
  std::vector<Formula> epilogues_;
  Consumers placed_;
};

}  // namespace

bool Consumers::writes_elements() const {
  return std::ranges::any_of(works[0].table.formula.writes, &Write::per_element);
}

std::optional<int> Consumers::part_read_by(const Term& term) const {
  const Read* read = term.as<Read>();
  if (read == nullptr || read->buffer != 0) {
    return std::nullopt;
  }
  return std::ranges::find(marks, read->offset) - marks.begin();
}

std::optional<Consumers> place_consumers(const Chain& chain) {
  return Placer(chain).run();
}

}  // namespace braze::schedule
