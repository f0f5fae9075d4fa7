#include "schedule/formula/anchored.h"

#include <algorithm>

#include "base/format.h"
#include "base/overloaded.h"
#include "graph/shape.h"

namespace braze::schedule {
namespace {

using graph::NodeId;
using Convolution = ConvolutionSizes<Expr>;

Anchor map_sizes(const Anchor& anchor, const std::function<Expr(const Expr&)>& replace) {
  return match(anchor, [&](const auto& own) -> Anchor { return own.map(std::cref(replace)); });
}

std::string describe(const Anchor& anchor) {
  std::string text = match(
      anchor,
      [](const MatmulSizes<Expr>& matmul) {
        return braze::format("matmul {} {}", matmul.a_transposed, matmul.b_transposed);
      },
      [](const Convolution& window) { return braze::format("convolution {}", window.transposed); },
      [](const WindowSizes& window) {
        return braze::format("window {} {}", window.combine, window.shape.transposed);
      });
  map_sizes(anchor, [&](const Expr& size) {
    text += ", " + to_string(size);
    return size;
  });
  return text;
}

std::string describe(const Anchored::Part& part) {
  const char* const kind = !part.quantized               ? ""
                           : part.quantized->allows_int8 ? "packed for int8 "
                                                         : "packed ";
  return braze::format("{}in {}\n{}\n{}", kind, join(part.buffers), part.dense, part.strided);
}

class AnchoredInliner {
 public:
  AnchoredInliner(const graph::Graph& graph, std::span<const Precision> precisions,
                  const Memory& memory)
      : graph_(graph), precisions_(precisions), memory_(memory) {}

  InlinedAnchored run(const Group& group) && {
    const NodeId id = *group.anchor;
    Anchored result{*anchor_of(graph_, id), graph_[id].type, {}};
    for (const Group::Output& output : group.outputs) {
      buffer_of(output.node);
    }
    if (group.outputs[0].node != id) {
      result.epilogue = part_of(group, id);
    }

    for (const NodeId operand : graph_[id].operands) {
      const NodeId source = source_of(operand);
      if (!result.operands.empty() && has_packed_weights(graph_, id)) {
        result.operands.emplace_back(packed_weights(graph_[id]));
      } else if (memory_.holds(source)) {
        result.operands.emplace_back(buffer_of(source));
      } else {
        result.operands.emplace_back(
            part_of({graph_[operand].shape, {}, {{source, true}}}, source));
      }
    }

    for (const NodeId node : nodes_) {
      result.buffers.push_back(graph_[node].type);
    }
    return {std::move(result), std::move(nodes_)};
  }

 private:
  NodeId source_of(NodeId id) const {
    return graph_[id].as<graph::Reshape>() != nullptr ? source_of(graph_[id].operands[0]) : id;
  }

  Anchored::Part packed_weights(const graph::Node& matmul) {
    const NodeId id = matmul.operands[1];
    const graph::Node& weights = graph_[id];
    Anchored::Part part = part_of({weights.shape, {}, {{id, true}}}, id);

    const auto& [bits, block, levels] = *weights.as<graph::Dequantize>();
    const auto buffer = [&](int operand) {
      return buffer_of(source_of(weights.operands[operand]));
    };
    if (const auto blocks = graph_[weights.operands[1]].shape[1].constant()) {
      part.quantized = {
          bits,      block,
          *blocks,   buffer(0),
          buffer(1), weights.operands.size() > 2 ? std::optional(buffer(2)) : std::nullopt,
          levels,    matmul.as<graph::Matmul>()->allows_int8};
    }
    return part;
  }

  int buffer_of(NodeId id) {
    if (std::ranges::count(nodes_, id) == 0) {
      nodes_.push_back(id);
    }
    return static_cast<int>(std::ranges::find(nodes_, id) - nodes_.begin());
  }

  Anchored::Part part_of(const Group& group, NodeId passing) {
    const auto holds = [&](NodeId id) {
      return id == group.anchor || (id != passing && memory_.holds(id));
    };
    const auto no_strides = [](NodeId) { return std::vector<Expr>(); };
    const auto [dense, nodes] = inline_group(graph_, precisions_, group, {holds, no_strides}, {});

    Anchored::Part part{dense, dense, {}};
    part.has_strides =
        std::ranges::any_of(nodes, [&](NodeId id) { return !memory_.strides(id).empty(); });
    if (part.has_strides) {
      part.strided = inline_group(graph_, precisions_, group, {holds, memory_.strides}, {}).formula;
    }
    for (const NodeId node : nodes) {
      part.buffers.push_back(node == passing ? Anchored::passing : buffer_of(node));
    }
    return part;
  }

  const graph::Graph& graph_;
  const std::span<const Precision> precisions_;
  const Memory& memory_;
  std::vector<NodeId> nodes_;
};

}  // namespace

std::optional<Anchor> anchor_of(const graph::Graph& graph, NodeId id) {
  const graph::Node& node = graph[id];
  const auto shape_of = [&](int operand) { return graph[node.operands[operand]].shape; };
  if (const auto* matmul = node.as<graph::Matmul>()) {
    const std::size_t rank = node.shape.size();
    return MatmulSizes<Expr>{product(std::span(node.shape).first(rank - 2)),
                             node.shape[rank - 2],
                             node.shape[rank - 1],
                             shape_of(0)[matmul->a_transposed ? rank - 2 : rank - 1],
                             matmul->a_transposed,
                             matmul->b_transposed};
  }
  if (node.as<graph::Convolution>() != nullptr) {
    return graph::convolution_sizes(node, shape_of(0), shape_of(1));
  }
  if (const auto* window = node.as<graph::Window>()) {
    const graph::Shape x = shape_of(0);
    Convolution shape{x.front(), x.back(), x.back(), x.back(), {}, window->transposed};
    for (std::size_t i = 0; i < window->kernel.size(); ++i) {
      shape.axes.push_back({x[i + 1], node.shape[i + 1], window->kernel[i], window->strides[i],
                            window->dilations[i], window->before[i]});
    }
    return WindowSizes{window->combine, shape, node.operands.size() > 1 ? shape_of(1)[0] : 1};
  }
  return std::nullopt;
}

Expr result_count(const Anchor& anchor) {
  return match(
      anchor, [](const MatmulSizes<Expr>& matmul) { return matmul.batch * matmul.m * matmul.n; },
      [](const Convolution& window) {
        return window.batch * window.product(&Convolution::Axis::output) * window.filters;
      },
      [](const WindowSizes& window) { return result_count(window.shape); });
}

Expr result_width(const Anchor& anchor) {
  return match(
      anchor, [](const MatmulSizes<Expr>& matmul) { return matmul.n; },
      [](const Convolution& window) { return window.filters; },
      [](const WindowSizes& window) { return window.shape.filters; });
}

DType Anchored::operand_type(int operand) const {
  return match(
      operands[operand], [&](int buffer) { return buffers[buffer]; },
      [](const Part& part) { return part.dense.buffers[part.dense.writes[0].buffer]; });
}

const Quantized* Anchored::quantized_weights() const {
  const Part* part = std::get_if<Part>(&operands[1]);
  return part != nullptr && part->quantized ? &*part->quantized : nullptr;
}

bool Anchored::is_bare() const {
  return !epilogue && std::ranges::all_of(operands, [](const Operand& operand) {
    return std::holds_alternative<int>(operand);
  });
}

bool Anchored::has_strides() const {
  return (epilogue && epilogue->has_strides) ||
         std::ranges::any_of(operands, [](const Operand& operand) {
           const Part* part = std::get_if<Part>(&operand);
           return part != nullptr && part->has_strides;
         });
}

std::vector<Anchored::Part*> Anchored::parts() {
  std::vector<Part*> all;
  for (Operand& operand : operands) {
    if (Part* part = std::get_if<Part>(&operand)) {
      all.push_back(part);
    }
  }
  if (epilogue) {
    all.push_back(&*epilogue);
  }
  return all;
}

InlinedAnchored inline_anchored(const graph::Graph& graph, std::span<const Precision> precisions,
                                const Group& group, const Memory& memory) {
  return AnchoredInliner(graph, precisions, memory).run(group);
}

void map_expressions(Anchored& group, const std::function<Expr(const Expr&)>& replace) {
  for (Anchored::Part* part : group.parts()) {
    map_expressions(part->dense, replace);
    map_expressions(part->strided, replace);
  }
  group.anchor = map_sizes(group.anchor, replace);
}

std::vector<Expr> generalise(Anchored& group) {
  std::vector<Expr> values;
  const auto argument = [&](const Expr& size, bool is_signed) {
    values.push_back(size);
    return group.sizes.emplace_back(sym::symbol(braze::format("s{}", group.sizes.size()),
                                                is_signed ? sym::Interval() : sym::non_negative));
  };
  group.anchor = map_sizes(group.anchor, [&](const Expr& size) {
    return match(
        group.anchor, [&](const MatmulSizes<Expr>&) { return argument(size, false); },
        // A window's loads would divide by sizes that are nearly always constant.
        [&](const auto& /*window*/) {
          return size.constant() ? size : argument(size, size.bounds().lower < 0);
        });
  });
  return values;
}

std::string to_string(const Anchored& group) {
  std::string text = braze::format("{} {}\nbuffers {}{}{}\n", group.type, describe(group.anchor),
                                   join(group.buffers), group.is_in_place ? ", in place" : "",
                                   group.is_packed ? ", packed" : "");
  for (const Expr& size : group.sizes) {
    text += braze::format("size {} from {}\n", size, size.bounds().lower);
  }
  for (const Anchored::Operand& operand : group.operands) {
    text += "operand " + match(
                             operand, [](int buffer) { return braze::format("b{}\n", buffer); },
                             [](const Anchored::Part& part) { return describe(part); });
  }
  return group.epilogue ? text + "epilogue " + describe(*group.epilogue) : text;
}

}  // namespace braze::schedule
