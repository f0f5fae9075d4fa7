#include "fusion/strips.h"

#include <algorithm>

#include "fusion/partition.h"

namespace braze::fusion {
namespace {

using graph::NodeId;

/// Each takes two of a kernel's tensor maps. A YOLO's blocks have up to eight.
constexpr std::size_t most_strips = 8;
/// Of views, one under another.
constexpr int most_depth = 16;
constexpr std::int64_t vector_bytes = 16;

bool reads_whole_rows(const graph::Node& anchor) {
  if (const auto* matmul = anchor.as<graph::Matmul>()) {
    return !matmul->a_transposed &&
           product(std::span(anchor.shape).first(anchor.shape.size() - 2)) == 1;
  }
  const auto* convolution = anchor.as<graph::Convolution>();
  return convolution != nullptr && convolution->groups == 1 && !convolution->transposed;
}

class StripFinder {
 public:
  StripFinder(const graph::Graph& graph, const std::function<bool(NodeId)>& opaque)
      : graph_(graph), opaque_(opaque) {}

  std::vector<Strip> run(NodeId operand) && {
    const std::int64_t width = width_of(operand);
    const NodeId whole = source_of(graph_, operand);
    const auto is_usable = [&](const Strip& strip) {
      const std::int64_t lanes = vector_bytes / static_cast<int>(size_of(graph_[whole].type));
      return strip.source != whole && graph_[strip.source].as<graph::Fill>() == nullptr &&
             strip.start % lanes == 0 && strip.width % lanes == 0 && strip.pitch % lanes == 0;
    };
    if (width > 0) {
      add({whole, 0, width, width}, 0);
    }
    return strips_.size() <= most_strips && std::ranges::all_of(strips_, is_usable)
               ? strips_
               : std::vector<Strip>();
  }

 private:
  /// 0 unless it is constant.
  std::int64_t width_of(NodeId id) const {
    return graph_[id].shape.empty() ? 0 : graph_[id].shape.back().constant().value_or(0);
  }

  void add(const Strip& strip, int depth) {
    if (strips_.size() > most_strips) {
      return;
    }
    const bool is_open = depth < most_depth && (depth == 0 || !opaque_(strip.source)) &&
                         width_of(strip.source) == strip.pitch;
    if (is_open && (add_sliced(strip, depth) || add_joined(strip, depth))) {
      return;
    }

    Strip* last = strips_.empty() ? nullptr : &strips_.back();
    if (last != nullptr && last->source == strip.source && last->pitch == strip.pitch &&
        last->start + last->width == strip.start) {
      last->width += strip.width;
    } else {
      strips_.push_back(strip);
    }
  }

  bool add_sliced(const Strip& strip, int depth) {
    const graph::Node& node = graph_[strip.source];
    const auto* slice = node.as<graph::Slice>();
    if (slice == nullptr) {
      return false;
    }
    const NodeId whole = node.operands[0];
    const std::optional<std::int64_t> start = slice->starts.back().constant();
    if (!start || width_of(whole) == 0 ||
        std::ranges::count(slice->steps, 1) != std::ssize(slice->steps) ||
        !std::equal(node.shape.begin(), node.shape.end() - 1, graph_[whole].shape.begin())) {
      return false;
    }
    add({source_of(graph_, whole), *start + strip.start, strip.width, width_of(whole)}, depth + 1);
    return true;
  }

  bool add_joined(const Strip& strip, int depth) {
    const graph::Node& node = graph_[strip.source];
    const auto* concat = node.as<graph::Concat>();
    if (concat == nullptr || concat->axis + 1 != std::ssize(node.shape) ||
        std::ranges::any_of(node.operands, [&](NodeId id) { return width_of(id) == 0; })) {
      return false;
    }
    std::int64_t first = 0;
    for (const NodeId part : node.operands) {
      const std::int64_t begin = std::max(strip.start, first);
      const std::int64_t end = std::min(strip.start + strip.width, first + width_of(part));
      if (begin < end) {
        add({source_of(graph_, part), begin - first, end - begin, width_of(part)}, depth + 1);
      }
      first += width_of(part);
    }
    return true;
  }

  const graph::Graph& graph_;
  const std::function<bool(NodeId)>& opaque_;
  std::vector<Strip> strips_;
};

}  // namespace

std::vector<Strip> strips_of(const graph::Graph& graph, NodeId anchor,
                             const std::function<bool(NodeId)>& opaque) {
  const NodeId operand = graph[anchor].operands[0];
  if (!reads_whole_rows(graph[anchor]) || is_constant(graph, source_of(graph, operand))) {
    return {};
  }
  return StripFinder(graph, opaque).run(operand);
}

}  // namespace braze::fusion
