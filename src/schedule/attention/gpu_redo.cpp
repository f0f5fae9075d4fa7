// The rare rows that the main loop gets wrong are done again from the matrices in memory, one
// column at a time, by each thread alone.
#include <cmath>

#include "schedule/attention/gpu_item.h"

namespace braze::schedule::attention {
namespace {

using enum ScalarOp;
using loops::FragmentLayout;

class RowRedoer {
 public:
  RowRedoer(Scope& scope, const Item& item, const Sums& sums, const Expr& slot)
      : builder_(scope.builder), item_(item), sums_(sums), slot_(slot) {}

  void run() && {
    for (const BufferId id : sums_.values) {
      again_.push_back(filled("again", layout_of(id).columns.slots(), 0));
    }

    Site own = item_.scores->row(row_.head, builder_.name(row_.row));
    const ColumnRange range = columns();
    builder_.loop(range.begin, range.end, 1, [&](const Expr& column) {
      Site site(own, {column, 1, {column_index()}});
      for (std::size_t i = 0; i < layout_.products.size(); ++i) {
        site.define(formula_.products[i], product(layout_.products[i], column));
      }
      if (layout_.softmax) {
        add_to_softmax(site, column);
        return;
      }
      for (std::size_t i = 0; i < again_.size(); ++i) {
        const Value weight = site[formula_.weights[i]];
        add_values(i, column, weight, number(builder_, 1));
      }
    });

    for (int slot = 0; slot < item_.tiling.scores.rows.slots(); ++slot) {
      builder_.when(sym::equal(slot_, slot), [&] { replace_sums(slot); });
    }
  }

 private:
  FragmentLayout layout_of(BufferId id) const { return *builder_.kernel().buffers[id].fragments; }

  BufferId filled(const char* name, int count, double value) {
    const BufferId id = builder_.allocate(name, loops::Space::local, f32, count);
    for (int i = 0; i < count; ++i) {
      builder_.store({id, i}, number(builder_, value));
    }
    return id;
  }

  Item::Row row_of_slot() const {
    const FragmentLayout& scores = item_.tiling.scores;
    Expr in_tile = 0;
    for (int slot = 0; slot < scores.rows.slots(); ++slot) {
      in_tile =
          sym::select(sym::equal(slot_, slot), scores.row_of(loops::thread_index(), slot), in_tile);
    }
    return item_.row_at(builder_.name(in_tile));
  }

  /// With those that a soft mask was trusted to leave out.
  ColumnRange columns() const {
    if (item_.left_out) {
      return item_.scores->possible(row_.row, row_.row);
    }
    return {item_.left_of(0), sym::min(item_.left_of(item_.tiles), layout_.columns)};
  }

  Value element(const HeadMatrix& matrix, const Expr& line, const Expr& i) {
    const Expr place = matrix.offset(item_.batch, row_.head, line) + i;
    return builder_.cast(builder_.load({matrix.tensor, place, sym::less(i, matrix.size)}), f32);
  }

  Value product(const graph::AttentionLayout::Product& of, const Expr& column) {
    const BufferId sum = filled("product", 1, 0);
    builder_.loop(0, of.rows.size, 1, [&](const Expr& i) {
      builder_.store(
          {sum, 0}, builder_.apply(fma, {element(of.rows, row_.row, i),
                                         element(of.columns, column, i), builder_.load({sum, 0})}));
    });
    return builder_.load({sum, 0});
  }

  void rescale_and_add(const loops::Access& sum, Value rescale, Value term) {
    builder_.store(sum, builder_.apply(fma, {builder_.load(sum), rescale, term}));
  }

  void add_values(std::size_t matrix, const Expr& column, Value weight, Value rescale) {
    const FragmentLayout layout = layout_of(sums_.values[matrix]);
    for (int i = 0; i < layout.columns.slots(); ++i) {
      const Value value =
          element(layout_.values[matrix], column, layout.column_of(loops::thread_index(), i));
      rescale_and_add({again_[matrix], i}, rescale, builder_.apply(mul, {weight, value}));
    }
  }

  void add_to_softmax(Site& site, const Expr& column) {
    const Value score = site[formula_.weights[0]];
    const Value factor = formula_.factor ? site[*formula_.factor] : number(builder_, 1);
    const Value is_shown = builder_.apply(not_equal, {score, number(builder_, -HUGE_VAL)});
    builder_.when(holds(builder_, is_shown), [&] {
      const Value before = builder_.load({row_max_, 0});
      const Value row_max = builder_.apply(max, {before, score});
      const auto power = [&](Value x) {
        return builder_.apply(exp, {builder_.apply(sub, {x, row_max})});
      };
      const Value rescale = power(before);
      const Value probability = power(score);

      builder_.store({row_max_, 0}, row_max);
      rescale_and_add({total_, 0}, rescale, probability);
      add_values(0, column, builder_.apply(mul, {probability, factor}), rescale);
    });
  }

  void replace_sums(int slot) {
    for (std::size_t matrix = 0; matrix < again_.size(); ++matrix) {
      const FragmentLayout layout = layout_of(sums_.values[matrix]);
      for (int i = 0; i < layout.columns.slots(); i += layout.columns.run) {
        builder_.store({sums_.values[matrix], layout.slot(slot, i)},
                       builder_.load({again_[matrix], i}, layout.columns.run));
      }
    }
    if (layout_.softmax) {
      builder_.store({sums_.row_maxes, slot}, builder_.load({row_max_, 0}));
      builder_.store({sums_.totals, slot}, builder_.load({total_, 0}));
    }
  }

  KernelBuilder& builder_;
  const Item& item_;
  const Sums& sums_;
  const Expr slot_;
  const graph::AttentionLayout& layout_ = item_.problem.layout;
  const Scores& formula_ = item_.problem.scores;

  const Item::Row row_ = row_of_slot();
  /// The thread's part of the row of each result.
  std::vector<BufferId> again_;
  const BufferId row_max_ = filled("row_max", 1, lowest_row_max);
  const BufferId total_ = filled("total", 1, 0);
};

}  // namespace

void redo_rows_if(Value is_wrong, Scope& scope, const Item& item, const Sums& sums) {
  const Expr slots = item.tiling.scores.rows.slots() * holds(scope.builder, is_wrong);
  scope.builder.loop(0, slots, 1,
                     [&](const Expr& slot) { RowRedoer(scope, item, sums, slot).run(); });
}

}  // namespace braze::schedule::attention
