// Masks in memory and soft masks say nothing of their columns in advance. A small kernel finds, for
// each run of rows, those that can have a weight and those on which every mask is open.
//
// A soft mask's columns are left out on trust. The kernel measures their keys, from which each row
// proves afterwards that no product has made up for the mask, so that their probabilities are 0 in
// f32. A row that cannot is done again.
#pragma once

#include "schedule/attention/gpu_tiling.h"

namespace braze::schedule::attention {

class Survey {
 public:
  /// The rows of a tile, from `first` to `last`.
  struct Rows {
    const BatchScores& scores;
    Expr batch;
    Expr head;
    Expr first;
    Expr last;
  };

  /// The faint columns that a tile leaves out. No score among them is above the ceiling by more
  /// than the slope times the length of its query.
  struct LeftOut {
    Expr exists;
    Value ceiling;
    Value slope;
  };

  /// Its kernel takes the problem's first scratch buffers.
  Survey(const Problem& problem, const Tiling& tiling);

  std::vector<Kernels::Scratch> scratch() const;
  loops::Kernel kernel() const;

  struct Findings {
    Visibility visibility;
    /// If the formula has a gain.
    std::optional<LeftOut> left_out;
  };

  /// What is known of the rows, given what was known without the survey.
  Findings read(KernelBuilder& builder, const Rows& rows, const Visibility& before) const;

 private:
  bool varies(const Expr& index) const;
  Value level_at(Scope& scope, Site& row, const Position& column) const;

  void survey_rows(Scope& scope, const Expr& record) const;
  void measure_keys(Scope& scope, const Expr& block) const;
  void measure_bias(Scope& scope, const Expr& matrix) const;

  std::vector<Expr> records_of(const Rows& rows) const;
  Visibility recorded(KernelBuilder& builder, const Rows& rows) const;
  Expr sees_open_columns(const Rows& rows, const Visibility& found) const;
  LeftOut left_out(KernelBuilder& builder, const Rows& rows, const Visibility& found) const;

  const Problem& problem_;
  const Tiling& tiling_;
  const graph::AttentionLayout& layout_ = problem_.layout;
  const Scores::Survey& terms_ = *problem_.scores.survey;
  const HeadMatrix& keys_ = layout_.products[0].columns;

  /// Where it does not hold, the kernel would cost more than it can save, and is not launched.
  Expr is_made_;
  /// How many differ.
  Expr batch_;
  Expr heads_;
  Expr runs_;
  Expr records_;
  /// How many are measured, in all batches, and the blocks for each matrix of keys.
  Expr key_matrices_;
  Expr biases_;
  Expr pieces_;
};

}  // namespace braze::schedule::attention
