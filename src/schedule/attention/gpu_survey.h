// Masks in memory and soft masks say nothing of their columns in advance. A small kernel finds, for
// each run of rows, those that can have a weight and those on which every mask is open.
//
// A soft mask's columns are left out only if the lengths of the queries and the keys prove that no
// product makes up for it, and so that their probabilities are 0 in f32.
#pragma once

#include "schedule/attention/gpu_tiling.h"

namespace braze::schedule::attention {

class Survey {
 public:
  /// Its kernel takes the problem's first scratch buffers.
  Survey(const Problem& problem, const Tiling& tiling);

  std::vector<Kernels::Scratch> scratch() const;
  loops::Kernel kernel() const;

  /// What is known of the tile of rows from `top` on, given what was known without the survey.
  Visibility read(KernelBuilder& builder, const Expr& batch, const Expr& head, const Expr& top,
                  const Visibility& before) const;

 private:
  void survey_rows(Scope& scope, const Expr& record) const;
  void measure_rows(Scope& scope, const Expr& record) const;
  Value level_at(Scope& scope, Site& row, const Position& column) const;

  const Problem& problem_;
  const Tiling& tiling_;
  const graph::AttentionLayout& layout_ = problem_.layout;
  const Scores::Survey& terms_ = *problem_.scores.survey;

  /// Where it does not hold, the kernel would cost more than it can save, and is not launched.
  Expr is_made_;
  /// How many differ.
  Expr batch_;
  Expr heads_;
  Expr runs_;
  Expr records_;
  Expr norms_;
  /// The blocks for each norm.
  Expr pieces_;
};

}  // namespace braze::schedule::attention
