// With a = (A - za) * sa and b = (B - zb) * sb, and none of za, sa, zb and sb varying along k,
//
//     a b = (A B - za * (the sums of B's columns - k * zb) - zb * the sums of A's rows) * sa * sb.
//
// All but A B is pointwise work on the result, and so becomes its epilogue.
#include <algorithm>
#include <cfloat>
#include <cmath>
#include <numeric>
#include <unordered_map>
#include <unordered_set>

#include "graph/packing.h"
#include "graph/passes/dequantized.h"
#include "graph/passes/rebuild.h"
#include "graph/passes/rewrites.h"
#include "graph/shape.h"
#include "graph/views.h"
#include "symbolic/facts.h"

namespace braze::graph {
namespace {

using enum ScalarOp;
using sym::Expr;

constexpr int sign_bit = 0x80;

/// An operator's views and pools. The limit keeps the search linear.
constexpr std::size_t max_picking_steps = 8;

/// Convolutions pad by less, and each count that is tried costs a proof.
constexpr std::int64_t max_proved_padding = 64;

/// One operand of a contraction.
struct Factor : Dequantized {
  /// For each of its axes, the result's that it becomes, if any.
  std::vector<std::optional<std::size_t>> axes;

  /// A parameter's shape among the result's axes, unless it varies along another.
  std::optional<Shape> place(const Spread& parameter, std::size_t rank) const {
    Shape shape(rank, 1);
    for (std::size_t axis = 0; axis < axes.size(); ++axis) {
      if (axes[axis]) {
        shape[*axes[axis]] = parameter.shape[axis];
      } else if (parameter.shape[axis] != 1) {
        return std::nullopt;
      }
    }
    return shape;
  }

  /// Whether all its parameters can move to the result.
  bool is_separable(std::size_t rank) const {
    const auto moves = [&](const Spread& each) { return place(each, rank).has_value(); };
    return (!zero || moves(*zero)) && std::ranges::all_of(scales, moves);
  }

  std::vector<int> contracted_axes() const {
    std::vector<int> contracted = axis_range(0, static_cast<int>(axes.size()));
    std::erase_if(contracted, [&](int axis) { return axes[axis].has_value(); });
    return contracted;
  }

  /// Of a code less its zero point.
  std::int64_t greatest_magnitude() const { return type == i8 && !zero ? 128 : 255; }
};

/// Of a convolution, x is spread over the result by no rule so simple.
std::vector<std::optional<std::size_t>> result_axes(const Node& node, int operand) {
  const std::size_t last = node.shape.size() - 1;
  std::vector<std::optional<std::size_t>> axes(last + 1);
  if (const auto* matmul = node.as<Matmul>()) {
    std::iota(axes.begin(), axes.end() - 2, 0);
    const bool is_last = operand == 0 ? matmul->a_transposed : !matmul->b_transposed;
    axes[is_last ? last : last - 1] = last - 1 + operand;
  } else if (const Convolution& window = *node.as<Convolution>();
             operand == 1 && (!window.transposed || window.groups == 1)) {
    axes[window.transposed ? last : 0] = last;
  }
  return axes;
}

/// For each index along one axis of a dense tensor, whose elements are `stride` apart.
template <typename Code>
std::vector<std::int32_t> sums_along(std::string_view bytes, std::int64_t count,
                                     std::int64_t stride) {
  std::vector<std::uint32_t> sums(count);
  std::uint32_t* const totals = sums.data();
  const auto* code = reinterpret_cast<const Code*>(bytes.data());
  for (const Code* const end = code + bytes.size(); code < end; code += count * stride) {
    if (stride == 1) {
      for (std::int64_t i = 0; i < count; ++i) {
        totals[i] += code[i];
      }
    } else {
      for (std::int64_t i = 0; i < count; ++i) {
        totals[i] = std::accumulate(code + i * stride, code + (i + 1) * stride, totals[i]);
      }
    }
  }
  return {sums.begin(), sums.end()};
}

/// At least as much as the window reaches beyond its input, and a constant where one is proved.
Expr padding_after(const ConvolutionSizes<Expr>::Axis& axis) {
  const Expr reach = (axis.kernel - 1) * axis.dilation + 1;
  const Expr beyond = (axis.output - 1) * axis.stride + reach - axis.before - axis.input;
  for (std::int64_t count = 0;
       !beyond.constant() &&
       count < std::min<std::int64_t>(reach.constant().value_or(0), max_proved_padding);
       ++count) {
    if (sym::Facts().proves(sym::less_equal(beyond, count))) {
      return count;
    }
  }
  return sym::max(beyond, 0);
}

class Rewriter : Appender {
 public:
  explicit Rewriter(const OperandType& operand_type) : operand_type_(operand_type) {}

  NodeId rewrite(Node node, std::vector<Node>& nodes) {
    nodes_ = &nodes;
    std::optional<NodeId> better;
    if (node.as<Matmul>() != nullptr || node.as<Convolution>() != nullptr) {
      better = contract(node);
    } else if (operands_of(node, round) != nullptr || operands_of(node, erf) != nullptr) {
      better = without_division(node);
    } else if (operands_of(node, cast) != nullptr && is_byte(node.type)) {
      better = without_round_trip(node);
    }

    const auto is_moved = [&](NodeId id) { return has_moved_scale_.contains(id); };
    const bool follows = (node.as<Pointwise>() != nullptr || is_view(node)) &&
                         std::ranges::any_of(node.operands, is_moved);
    const bool starts = node.is_anchor() && better;
    const NodeId id = better ? *better : append(std::move(node));
    if (starts || follows) {
      has_moved_scale_.insert(id);
    }
    return id;
  }

 private:
  // Small steps. Each result has the shape that its operands broadcast to.

  NodeId number(DType type, double value, std::size_t rank) {
    return append({Fill{Scalar::from_double(type, value)}, {}, type, Shape(rank, 1)});
  }

  NodeId viewed_as(Operation view, NodeId id, const Shape& shape) {
    return at(id).shape == shape ? id : append({std::move(view), {id}, at(id).type, shape});
  }

  NodeId converted(NodeId id, DType type) {
    const DType from = at(id).type;
    const bool rounds = from != compute_type(type) && type != compute_type(from);
    return from == type ? id : append({Pointwise{cast, rounds}, {id}, type, at(id).shape});
  }

  NodeId apply(ScalarOp op, NodeId a, NodeId b) {
    Shape shape = at(a).shape;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      shape[axis] = shape[axis] == 1 ? at(b).shape[axis] : shape[axis];
    }
    const std::vector operands = {viewed_as(Broadcast{}, a, shape),
                                  viewed_as(Broadcast{}, b, shape)};
    return append({Pointwise{op}, operands, at(a).type, shape});
  }

  NodeId value_of(const Spread& parameter, const Shape& shape, DType type) {
    const Node source = at(parameter.source);
    if (const auto* fill = source.as<Fill>()) {
      return number(type, fill->value.as_double(), shape.size());
    }
    NodeId id = parameter.source;
    if (const Expr count = sym::product(shape); count != sym::product(source.shape)) {
      id = viewed_as(Reshape{}, id, {sym::product(source.shape)});
      id = append({Slice{{parameter.first}, {1}}, {id}, source.type, {count}});
    }
    return converted(viewed_as(Reshape{}, id, shape), type);
  }

  NodeId through_views(NodeId id, const std::vector<NodeId>& views) {
    for (const NodeId view : views) {
      id = append({at(view).operation, {id}, at(id).type, at(view).shape});
    }
    return id;
  }

  template <typename T>
  NodeId constant(const std::vector<T>& elements, DType type, Shape shape) {
    std::string bytes(reinterpret_cast<const char*>(elements.data()), elements.size() * sizeof(T));
    return append({Constant{SharedBytes::own(std::move(bytes))}, {}, type, std::move(shape)});
  }

  // Contractions.

  std::optional<Factor> factor_of(const Node& node, int operand) const {
    const NodeId id = node.operands[operand];
    const std::optional<Dequantized> found = at(id).type == node.type && !is_byte(node.type)
                                                 ? find_dequantized(*nodes_, id)
                                                 : std::nullopt;
    if (!found) {
      return std::nullopt;
    }
    Factor factor{*found, result_axes(node, operand)};
    return factor.is_separable(node.shape.size()) ? std::optional(factor) : std::nullopt;
  }

  std::optional<NodeId> contract(const Node& node) {
    const std::optional<Factor> b = factor_of(node, 1);
    const std::optional<Factor> a = b ? factor_of(node, 0) : std::nullopt;
    if (!a || !can_widen(node, *a, *b)) {
      return b ? with_packed_weights(node, *b) : std::nullopt;
    }

    NodeId sums = is_byte(a->type) ? integer_sums(node, *a, *b) : float_sums(node, *a, *b);
    if (node.type == i32) {
      return sums;
    }
    NodeId scale = number(f32, 1, node.shape.size());
    for (const Factor* factor : {&*a, &*b}) {
      for (const Spread& each : factor->scales) {
        scale = apply(mul, scale, value_of(each, *factor->place(each, node.shape.size()), f32));
      }
    }
    sums = converted(sums, f32);
    return converted(apply(mul, sums, scale), node.type);
  }

  /// The terms of each sum.
  Expr depth_of(const Node& node, const Factor& b) const {
    Expr depth = 1;
    for (const int axis : b.contracted_axes()) {
      depth = depth * at(node.operands[1]).shape[axis];
    }
    return depth;
  }

  bool can_widen(const Node& node, const Factor& a, const Factor& b) const {
    if (is_fp8(a.type) || is_fp8(b.type)) {
      return is_fp8(a.type) && is_fp8(b.type);
    }
    // Gaps between a transposed window's inputs would need the zero point too.
    if (const auto* window = node.as<Convolution>();
        window != nullptr &&
        (window->transposed ? a.zero || b.zero : window->groups != 1 && b.zero)) {
      return false;
    }
    // Integers wrap all the same, but floats must not.
    return node.type == i32 || depth_of(node, b).bounds().upper <=
                                   INT32_MAX / (a.greatest_magnitude() * b.greatest_magnitude());
  }

  NodeId float_sums(Node node, const Factor& a, const Factor& b) {
    node.operands = {through_views(a.codes.source, a.codes.views),
                     through_views(b.codes.source, b.codes.views)};
    node.type = f32;
    return append(std::move(node));
  }

  NodeId integer_sums(Node node, const Factor& a, const Factor& b) {
    const std::size_t rank = node.shape.size();
    const auto zero_of = [&](const Factor& factor) -> std::optional<NodeId> {
      if (!factor.zero) {
        return std::nullopt;
      }
      return value_of(*factor.zero, *factor.place(*factor.zero, rank), i32);
    };
    std::optional<NodeId> a_zero = zero_of(a);
    const std::optional<NodeId> b_zero = zero_of(b);

    NodeId codes = a.codes.source;
    if (const DType type = type_for(node, a, b); type != a.type) {
      codes = with_other_sign(codes, type);
      const int shift = type == u8 ? sign_bit : -sign_bit;
      a_zero = apply(add, a_zero ? *a_zero : number(i32, 0, rank), number(i32, shift, rank));
      a_zero = a.zero && a.zero->is(*nodes_, -shift) ? std::nullopt : a_zero;
    }
    const Expr depth = depth_of(node, b);
    node.type = i32;
    node.operands = {through_views(codes, a.codes.views),
                     through_views(b.codes.source, b.codes.views)};
    if (a_zero && node.as<Convolution>() != nullptr) {
      pad_with(*a_zero, node);
    }

    NodeId sums = append(node);
    if (a_zero) {
      NodeId columns = sums_of_columns(node, b);
      if (b_zero) {
        const NodeId k = append({Size{depth}, {}, i32, Shape(rank, 1)});
        columns = apply(sub, columns, apply(mul, k, *b_zero));
      }
      sums = apply(sub, sums, apply(mul, *a_zero, columns));
    }
    if (b_zero) {
      const NodeId rows =
          node.as<Matmul>() != nullptr ? reduced(node.operands[0], a) : sums_of_windows(node);
      sums = apply(sub, sums, apply(mul, *b_zero, rows));
    }
    return sums;
  }

  DType type_for(const Node& node, const Factor& a, const Factor& b) const {
    const auto* window = node.as<Convolution>();
    if (window != nullptr && window->transposed) {
      return a.type;
    }
    const bool spares_padding =
        window != nullptr && a.zero && a.zero->is(*nodes_, a.type == u8 ? sign_bit : -sign_bit);
    const DType given = spares_padding ? (a.type == u8 ? i8 : u8) : a.type;
    // A depthwise convolution takes no dot products.
    const bool is_depthwise =
        window != nullptr && window->groups != 1 && at(node.operands[1]).shape.back() == 1;
    return is_depthwise ? given : operand_type_(b.type, given);
  }

  /// Each code moves by 128.
  NodeId with_other_sign(NodeId codes, DType type) {
    const DType own = at(codes).type;
    const NodeId sign = number(own, own == u8 ? sign_bit : -sign_bit, at(codes).shape.size());
    const NodeId flipped = apply(bit_xor, codes, sign);
    return append({Pointwise{bitcast}, {flipped}, type, at(codes).shape});
  }

  /// Makes the convolution's padding part of its input.
  void pad_with(NodeId zero, Node& node) {
    NodeId& x = node.operands[0];
    const auto sizes = convolution_sizes(node, at(x).shape, at(node.operands[1]).shape);
    const DType type = at(x).type;
    zero = converted(zero, type);
    for (std::size_t i = sizes.axes.size(); i-- > 0;) {
      Shape shape = at(x).shape;
      const auto padding = [&](const Expr& count) {
        shape[i + 1] = count;
        return viewed_as(Broadcast{}, zero, shape);
      };
      const Expr before = sym::max(sizes.axes[i].before, 0);
      const Expr after = padding_after(sizes.axes[i]);
      if (before + after != 0) {
        const std::vector parts = {padding(before), x, padding(after)};
        shape[i + 1] = before + sizes.axes[i].input + after;
        x = append({Concat{static_cast<int>(i + 1)}, parts, type, shape});
        std::get<Convolution>(node.operation).before[i] = sizes.axes[i].before - before;
      }
    }
  }

  /// Over the axes that are contracted, and placed among the result's.
  NodeId reduced(NodeId codes, const Factor& factor) {
    Spread sums{codes, 0, at(codes).shape};
    const std::vector<int> axes = factor.contracted_axes();
    std::ranges::for_each(axes, [&](int axis) { sums.shape[axis] = 1; });
    const NodeId wide = converted(codes, i32);
    return viewed_as(Reshape{}, append({Reduce{add, axes}, {wide}, i32, sums.shape}),
                     *factor.place(sums, sums.shape.size()));
  }

  /// The evaluator would take far longer over large weights than this does.
  NodeId sums_of_columns(const Node& node, const Factor& b) {
    const Node weights = at(b.codes.source);
    const std::optional<Strided> layout = b.codes.layout(*nodes_);
    const auto only_reorders = [&](NodeId view) {
      return at(view).as<Reshape>() != nullptr || at(view).as<Transpose>() != nullptr;
    };
    const std::size_t last = node.shape.size() - 1;
    const Strided::Axis runs =
        layout ? layout->runs(std::ranges::find(b.axes, last) - b.axes.begin()) : Strided::Axis();
    if (weights.as<Constant>() == nullptr || runs.size() != 1 || !runs[0].size.constant() ||
        !runs[0].stride.constant() || !std::ranges::all_of(b.codes.views, only_reorders) ||
        runs[0].size * depth_of(node, b) != sym::product(weights.shape)) {
      return reduced(node.operands[1], b);
    }

    const auto sum = weights.type == i8 ? sums_along<std::int8_t> : sums_along<std::uint8_t>;
    return constant(
        sum(weights.as<Constant>()->data.bytes, runs[0].size.value(), runs[0].stride.value()), i32,
        with_rank({runs[0].size}, last + 1));
  }

  /// Of a convolution with one group: the sums of each pixel's channels, added up over each window.
  NodeId sums_of_windows(Node node) {
    Shape pixels = at(node.operands[0]).shape;
    Shape taps = at(node.operands[1]).shape;
    pixels.back() = taps.front() = taps.back() = node.shape.back() = 1;
    const NodeId wide = converted(node.operands[0], i32);
    const int channels = static_cast<int>(pixels.size()) - 1;
    node.operands = {append({Reduce{add, {channels}}, {wide}, i32, pixels}),
                     append({Fill{Scalar::from_integer(i32, 1)}, {}, i32, taps})};
    return append(std::move(node));
  }

  /// Where only the weights are quantised, they become one block for each column.
  std::optional<NodeId> with_packed_weights(Node node, const Factor& b) {
    const Node weights = at(b.codes.source);
    const std::optional<Strided> layout = b.codes.layout(*nodes_);
    auto* matmul = std::get_if<Matmul>(&node.operation);
    if (matmul == nullptr || node.shape.size() != 2 || weights.as<Constant>() == nullptr ||
        !is_byte(b.type) || !layout || b.scales.size() != 1 ||
        at(b.scales[0].source).type != node.type) {
      return std::nullopt;
    }
    const Strided::Axis down = layout->runs(matmul->b_transposed ? 0 : 1);
    const Strided::Axis across = layout->runs(matmul->b_transposed ? 1 : 0);
    const auto scales = b.scales[0].values(*nodes_);
    const auto zeros = b.zero ? b.zero->values(*nodes_) : std::vector{0.0};
    const auto numbers = down.size() == 1 && across.size() == 1 && scales && zeros
                             ? constant_sizes({down[0].size, across[0].size, down[0].stride,
                                               across[0].stride, layout->first})
                             : std::nullopt;
    if (!numbers || (*numbers)[1] == 0) {
      return std::nullopt;
    }

    const std::int64_t n = (*numbers)[0];
    const std::int64_t k = (*numbers)[1];
    const int shift = b.type == i8 ? sign_bit : 0;
    const auto per_column = [&](const std::vector<double>& values, DType type, double offset) {
      std::vector<char> bytes(n * size_of(type));
      for (std::int64_t column = 0; column < n; ++column) {
        Scalar::from_double(type, values[column % values.size()] + offset)
            .store(&bytes[column * size_of(type)]);
      }
      return constant(bytes, type, {n, 1});
    };
    const StoredMatrix stored{
        weights.as<Constant>()->data, 8, n, k, (*numbers)[2], (*numbers)[3], (*numbers)[4]};
    std::vector parts = {append({Constant{pack_rows(stored, k, 8, shift)}, {}, u8, {n, k}}),
                         per_column(*scales, node.type, 0)};
    if (b.zero || b.type == u8) {
      parts.push_back(per_column(*zeros, u8, shift));
    }
    node.operands[1] = append({Dequantize{8, k}, parts, node.type, {n, k}});
    matmul->b_transposed = true;
    return append(std::move(node));
  }

  // Requantisation.

  /// Where a scale has moved across a contraction, its last bits have changed anyway, and the
  /// quotient by a constant that is about to be rounded, or that a GELU takes, can be a product.
  std::optional<NodeId> without_division(Node node) {
    const Node quotient = at(node.operands[0]);
    if (operands_of(quotient, div) == nullptr || quotient.type != f32 ||
        !has_moved_scale_.contains(quotient.operands[0])) {
      return std::nullopt;
    }
    const std::optional<double> scale = number_in(find_spread(*nodes_, quotient.operands[1]));
    if (!scale || !std::isnormal(static_cast<float>(1 / *scale))) {
      return std::nullopt;
    }
    const NodeId unrounded = node.operands[0];
    const NodeId reciprocal = number(f32, 1 / *scale, node.shape.size());
    node.operands = {apply(mul, quotient.operands[0], reciprocal)};
    const NodeId rounded = append(std::move(node));
    quotients_[rounded] = unrounded;
    return rounded;
  }

  std::optional<double> number_in(const std::optional<Spread>& parameter) const {
    const auto values =
        parameter && parameter->is_uniform() ? parameter->values(*nodes_) : std::nullopt;
    return values ? std::optional(values->front()) : std::nullopt;
  }

  /// QDQ files dequantise before each view and each max pool, and quantise again alike after it.
  std::optional<NodeId> without_round_trip(const Node& node) {
    const NodeId* sum = operands_of(at(node.operands[0]), add);
    const NodeId* rounded = sum != nullptr ? operands_of(at(sum[0]), round) : nullptr;
    if (rounded == nullptr || at(*rounded).type != f32) {
      return std::nullopt;
    }
    const NodeId* quotient =
        operands_of(at(quotients_.contains(sum[0]) ? quotients_[sum[0]] : *rounded), div);
    if (quotient == nullptr) {
      return std::nullopt;
    }

    const auto only_picks = [&](const Node& step) {
      const auto* window = step.as<Window>();
      return is_view(step) ||
             (window != nullptr && window->combine == max && at(step.operands[0]).type == f32);
    };
    std::vector<NodeId> steps;
    NodeId source = quotient[0];
    for (; only_picks(at(source)) && steps.size() < max_picking_steps;
         source = at(source).operands[0]) {
      steps.insert(steps.begin(), source);
    }

    const std::optional<Dequantized> found = find_dequantized(*nodes_, source);
    const std::optional<double> scale = number_in(find_spread(*nodes_, quotient[1]));
    const std::optional<double> zero = number_in(find_spread(*nodes_, sum[1]));
    if (!found || found->type != node.type || found->scales.size() != 1 || !scale || !zero ||
        !(*scale >= FLT_MIN && *scale <= FLT_MAX / UINT8_MAX) ||
        at(found->scales[0].source).type != f32 || number_in(found->scales[0]) != scale ||
        (found->zero ? number_in(found->zero) : 0) != zero) {
      return std::nullopt;
    }
    return through_views(through_views(found->codes.source, found->codes.views), steps);
  }

  const OperandType& operand_type_;
  /// The nodes that are computed element for element from a contraction that was rewritten.
  std::unordered_set<NodeId> has_moved_scale_;
  /// For each rounding of a product, the quotient that this stands for.
  std::unordered_map<NodeId, NodeId> quotients_;
};

}  // namespace

Graph form_quantized_contractions(Graph graph, const OperandType& operand_type) {
  const auto has_codes = [](const Node& node) { return is_byte(node.type) || is_fp8(node.type); };
  if (std::ranges::none_of(graph.nodes, has_codes)) {
    return graph;
  }
  Rewriter rewriter(operand_type);
  return rebuild(std::move(graph), [&](NodeId, Node node, std::vector<Node>& nodes) {
    return rewriter.rewrite(std::move(node), nodes);
  });
}

}  // namespace braze::graph
