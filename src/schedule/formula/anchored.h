// A group with an anchor, as the schedules see it: the anchor's sizes, a way to load each of its
// operands, and an epilogue. Like a formula, it says nothing of the graph that it came from.
#pragma once

#include <optional>
#include <variant>

#include "base/library_operation.h"
#include "schedule/formula/group.h"
#include "schedule/formula/quantized.h"

namespace braze::schedule {

/// Of a graph::Window.
struct WindowSizes {
  using Axis = ConvolutionSizes<Expr>::Axis;

  ScalarOp combine;
  /// Its batch is the planes, and each channel is a group with one filter.
  ConvolutionSizes<Expr> shape;
  /// Of the weights, if there are any.
  Expr sets = 1;

  WindowSizes map(const std::function<Expr(const Expr&)>& convert) const {
    ConvolutionSizes<Expr> converted = shape.map(std::cref(convert));
    converted.filters = converted.groups = converted.channels;
    return {combine, converted, convert(sets)};
  }
};

/// An operation that reads each element of its operands many times, and so decides its group's
/// loops.
using Anchor = std::variant<MatmulSizes<Expr>, ConvolutionSizes<Expr>, WindowSizes>;

/// Nothing if the node is no anchor.
std::optional<Anchor> anchor_of(const graph::Graph& graph, graph::NodeId id);

/// The elements in its result, and those along the result's last axis.
Expr result_count(const Anchor& anchor);
Expr result_width(const Anchor& anchor);

struct Anchored {
  /// Pointwise work with no lookups, over the elements of an operand or of the anchor's result.
  struct Part {
    /// They have the same buffers, and the group's sizes. In `strided`, some sizes are strides.
    Formula dense;
    Formula strided;
    /// For each of their buffers, which of the group's it is, or `passing`.
    std::vector<int> buffers;
    /// If not, the two are equal.
    bool has_strides = false;
    /// What the formulas decode, if they are packed weights of a constant depth.
    std::optional<Quantized> quantized = std::nullopt;
  };

  /// What an operand's formula writes, and where the epilogue reads the anchor's result. Each is
  /// touched only at the formula's own element, so a fused kernel needs no memory for it.
  static constexpr int passing = -1;

  /// A buffer that holds it densely, or else its formula.
  using Operand = std::variant<int, Part>;

  Anchor anchor;
  /// Of the anchor's result, which is rounded to it before the epilogue reads it.
  DType type;
  std::vector<Operand> operands;
  /// Without one, the result goes to the first buffer.
  std::optional<Part> epilogue = std::nullopt;

  /// Those written, and then those read.
  std::vector<DType> buffers = {};
  /// The symbols that the caller gives values to.
  std::vector<Expr> sizes = {};

  /// Whether a variant that stores the anchor's result may keep it in the first buffer.
  bool is_in_place = true;
  /// Whether the buffers that its family wants packed are so, in place of the originals.
  bool is_packed = false;

  /// It is `type`, unless the anchor widens.
  DType operand_type(int operand) const;
  /// Null unless the second operand is such.
  const Quantized* quantized_weights() const;
  /// Whether there is nothing but the anchor.
  bool is_bare() const;
  /// Whether any formula reads one of the caller's tensors, whose strides then matter.
  bool has_strides() const;
  /// The operands' formulas, and then the epilogue's.
  std::vector<Part*> parts();
};

struct InlinedAnchored {
  /// Over the graph's own symbols, with no sizes listed.
  Anchored group;
  /// The node in each buffer.
  std::vector<graph::NodeId> nodes;
};

/// For a group with an anchor. Of an operand that `memory` does not hold, it makes a formula.
InlinedAnchored inline_anchored(const graph::Graph& graph, std::span<const Precision> precisions,
                                const Group& group, const Memory& memory);

/// Replaces each expression in the formulas, and then in the anchor.
void map_expressions(Anchored& group, const std::function<Expr(const Expr&)>& replace);

/// Turns the sizes of a bare anchor into arguments, so that more anchors share its kernels. Returns
/// the value of each of the group's sizes.
std::vector<Expr> generalise(Anchored& group);

/// All that tells it from another.
std::string to_string(const Anchored& group);

}  // namespace braze::schedule
