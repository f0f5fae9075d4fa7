// Takes the formula on the scores apart into its masks and the rest.
//
// A *hard* mask hides a score: it makes it -inf before a softmax, and a weight 0 where there is
// none. A *soft* one only makes it very low. Where every mask is *open*, the *plain* formula
// serves, which is often no more than a scale.
#pragma once

#include <cmath>

#include "device/target.h"
#include "schedule/attention/conditions.h"
#include "schedule/attention/ranges.h"

namespace braze::schedule::attention {

/// A score at or below this is taken for masked. BERT's masks are -10000.
inline constexpr double faint_score = -8192;

struct Scores {
  /// What finds the columns that masks in memory show, and those that soft masks do.
  struct Survey {
    /// Where the masks are open that are exactly ranges, if the others are the same for all rows.
    /// The terms then leave those out, and no level outside the range is above the ceiling.
    ColumnRange range;
    double ceiling = -HUGE_VAL;

    TermId is_open;
    /// With the product taken as 0, it is -inf where the score is hidden.
    TermId level;
    /// If there is one, no score is above its level by more than this times its product's
    /// magnitude, and the bias where that is positive. Only then can a level be faint.
    std::optional<double> gain;
    /// It has one value all along each diagonal, or else each column.
    std::optional<TermId> bias;
  };

  /// A term that depends only on column - row, and is worth computing once for each diagonal.
  struct Diagonals {
    /// So many copies of the first come before it, for rows past the end of a tile's matrix.
    static constexpr int margin = 32;

    /// Its one write is the term.
    Table table;
    /// What stands for that in the formula.
    TermId read;
    Expr batch;
    Expr heads;
    Expr length;

    Expr count() const { return batch * heads * length; }
  };

  /// Its buffers end with one for each of the diagonals.
  Table table;
  std::vector<TermId> products;
  /// Past the last column, they are hidden.
  std::vector<TermId> weights;
  /// Times `plain_scale`, which is positive.
  std::vector<TermId> plain_weights;
  double plain_scale = 1;
  std::optional<TermId> factor;
  std::optional<TermId> choice;
  std::optional<TermId> sink;
  /// Casts of positions to f32. Their operands fit 32 bits where the table's spans do.
  std::vector<TermId> position_casts;

  /// Of the masks that are conditions on indices. No other column than the possible has a weight,
  /// and with `certain` all masks are open.
  Visibility visibility;
  std::vector<Length> lengths;
  std::optional<Survey> survey;
  std::vector<Diagonals> diagonals;

  /// Whether a score within the columns can be hidden.
  bool can_hide = false;
  /// Whether the plain formula adds what may be -inf, which does not hide a product that is NaN.
  bool adds_data = false;
  /// Whether the plain formula gives huge scores only from huge products.
  bool is_moderate = true;
};

/// For 16-bit matrices, functions of the products are only as accurate as those.
Scores analyse_scores(const AttentionGroup& group, const device::Target& target);

}  // namespace braze::schedule::attention
