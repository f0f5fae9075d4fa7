#include <algorithm>

#include "base/format.h"
#include "base/lexer.h"
#include "base/overloaded.h"
#include "graph/attention.h"
#include "graph/control_flow.h"
#include "graph/ops/custom.h"
#include "graph/shape.h"
#include "graph/text/syntax.h"
#include "graph/text/text.h"

namespace braze::graph {
namespace {

std::string type_text(DType type, const Shape& shape) {
  return to_string(type) + shape_text(shape);
}

std::string type_text(const Node& node) {
  const auto text_of = [](const TensorType& result) {
    return type_text(result.type, result.shape);
  };
  return node.results.empty() ? type_text(node.type, node.shape)
                              : "(" + join(node.results, ", ", text_of) + ")";
}

/// A name that no keyword can be taken for.
std::string value_name(const std::string& name) {
  return std::ranges::count(statement_words, name) != 0 ? braze::quoted(name)
                                                        : quoted_if_needed(name);
}

std::string declaration(const sym::Expr& symbol) {
  std::vector<std::string> promises;
  if (symbol.bounds().lower != 0) {
    promises.push_back(format("min={}", symbol.bounds().lower));
  }
  if (symbol.bounds().upper != sym::no_upper_bound) {
    promises.push_back(format("max={}", symbol.bounds().upper));
  }
  if (symbol.divisor() > 1) {
    promises.push_back(format("multiple_of={}", symbol.divisor()));
  }
  return format("dim {}{}", symbol, promises.empty() ? "" : "(" + join(promises) + ")");
}

std::string first_line() {
  return format("braze graph {}\n", text_version);
}

class Printer {
 public:
  /// With an `outer`, the graph is a region in that one's.
  Printer(const Graph& graph, std::int64_t max_elements, std::vector<SharedBytes>* weights,
          const Printer* outer = nullptr)
      : graph_(graph),
        max_elements_(max_elements),
        weights_(weights),
        inputs_(std::span(graph.inputs).subspan(outer != nullptr ? 1 : 0)),
        names_(graph.nodes.size()) {
    const auto clashes = [&](const InputPort& port) {
      return port.name.starts_with(prefix_) && port.name != sizes_input_name;
    };
    while (std::ranges::any_of(inputs_, clashes)) {
      prefix_ += "$";
    }
    if (outer != nullptr) {
      labels_ = outer->labels_;
      given_ = graph.inputs[0].values;
      indent_ = outer->indent_ + (outer->indent_.size() < most_indent ? "  " : "");
    }
  }

  std::string print() {
    for (const sym::Expr& symbol : symbols_of(graph_)) {
      if (std::ranges::count(given_, symbol) == 0) {
        line(declaration(symbol));
      }
    }
    for (const sym::Expr& guard : graph_.guards) {
      line(format("guard {}", guard));
    }
    print_requirements(-1);
    print_operations();
    std::ranges::for_each(inputs_, [&](const InputPort& port) { print_input(port); });

    for (NodeId id = 0; id < graph_.nodes.size(); ++id) {
      print_node(id);
    }
    print_outputs();
    return std::move(text_);
  }

  std::vector<Line> lines() {
    print();
    for (const InputPort& port : graph_.inputs) {
      names_[port.node] = value_name(port.name);
    }
    std::vector<Line> lines;
    for (const Node& node : graph_.nodes) {
      lines.push_back({names_[lines.size()], call(node), type_text(node)});
    }
    return lines;
  }

 private:
  /// An importer nests the rest of a model, perhaps thousands of times.
  static constexpr std::size_t most_indent = 16;

  void line(const std::string& text) { text_ += indent_ + text + "\n"; }

  void print_requirements(NodeId after) {
    for (const sym::Requirement& requirement : requirements_[after]) {
      std::string text =
          format("require {}, {}", requirement.condition, braze::quoted(requirement.message));
      for (const Shape& shape : requirement.shapes) {
        text += ", " + shape_text(shape);
      }
      line(text);
    }
  }

  void print_outputs() {
    std::unordered_map<std::size_t, std::string> states;
    for (const InputPort& port : inputs_) {
      if (port.updated_by) {
        states[*port.updated_by] = port.name;
      }
    }
    for (std::size_t i = 0; i < graph_.outputs.size(); ++i) {
      const OutputPort& port = graph_.outputs[i];
      const bool updates = states.contains(i);
      line(format("{} {} = {}", updates ? "update" : "output",
                  quoted_if_needed(updates ? states[i] : port.name), names_[port.node]));
    }
  }

  /// Each is labelled with its name, or where two share one, something longer.
  void print_operations() {
    std::unordered_set<std::string> taken;
    for (const auto& [text, label] : labels_) {
      taken.insert(label);
    }
    for (const Node& node : graph_.nodes) {
      const auto* custom = node.as<Custom>();
      if (custom != nullptr && !labels_.contains(custom->operation->text)) {
        std::string label = custom->operation->name();
        while (!taken.insert(braze::quoted(label)).second) {
          label += "'";
        }
        labels_[custom->operation->text] = braze::quoted(label);
        text_ += format("operation {} {}", braze::quoted(label), custom->operation->text);
      }
    }
  }

  /// Text has a call of a custom operation for each output, which simplifying merges again.
  void print_node(NodeId id) {
    const Node& node = graph_[id];
    const Node& producer = graph_[producer_of(graph_, id)];
    if (node.as<Custom>() != nullptr) {
      name(id);
    } else if (producer.as<Custom>() != nullptr) {
      define(id, custom_call(producer, format(", {}", node.as<Result>()->index)));
    } else if (node.control_flow() != nullptr) {
      print_control_flow(id);
    } else if (producer.control_flow() != nullptr) {
      names_[id] = results_.at(node.operands[0])[node.as<Result>()->index];
    } else if (node.as<Input>() == nullptr) {
      define(id, call(node));
    }
  }

  void print_control_flow(NodeId id) {
    const Node& node = graph_[id];
    const ControlFlow& flow = *node.control_flow();
    std::vector<std::string> results;
    for (const auto& [type, shape] : node.results) {
      results_[id].push_back(name(id));
      results.push_back(format("{}: {}", names_[id], type_text(type, shape)));
    }

    text_ +=
        format("{}{} -> {}", indent_, call(node),
               results.empty() && flow.regions.empty() ? shape_text(flow.defines) : join(results));
    for (const RegionPointer& region : flow.regions) {
      text_ += &region == flow.regions.data() ? " {\n" : " else {\n";
      text_ += Printer(region->graph, max_elements_, weights_, this).print() + indent_ + "}";
    }
    text_ += "\n";
    print_requirements(id);
  }

  std::string names_text(std::span<const NodeId> ids) const {
    return join(ids, ", ", [&](NodeId id) { return names_[id]; });
  }

  std::string operands_text(const Node& node) const { return names_text(node.operands); }

  std::string loop_call(const Loop& loop, std::span<const NodeId> operands) const {
    return format("loop({}, [{}], [{}], [{}]{}{}{})", loop.steps,
                  names_text(operands.first(loop.carried)),
                  names_text(operands.subspan(loop.carried, loop.scanned)),
                  names_text(operands.subspan(loop.carried + loop.scanned)),
                  loop.counter ? format(", counter = {}", *loop.counter) : "",
                  loop.is_conditional ? ", conditional" : "",
                  loop.joined != 0 ? format(", joined = {}", loop.joined) : "");
  }

  std::string custom_call(const Node& node, const std::string& output) const {
    const Custom& custom = *node.as<Custom>();
    std::string text = format("custom({}, [{}]{}", labels_.at(custom.operation->text),
                              operands_text(node), output);
    auto size = custom.sizes.begin();
    for (const auto& [name, type, otherwise] : custom.operation->attributes) {
      text += format(", {} = {}", quoted_if_needed(name),
                     is_float(type) ? to_string(float_attribute(type, *size)) : to_string(*size));
      ++size;
    }
    return text + ")";
  }

  void print_input(const InputPort& port) {
    const Node& node = graph_[port.node];
    names_[port.node] = value_name(port.name);
    line(format("input {}: {}{}", names_[port.node], type_text(node.type, port.shape),
                port.values.empty() ? "" : " -> " + shape_text(port.values)));
    if (node.shape != port.shape) {
      define(port.node, format("reshape({}, {})", names_[port.node], shape_text(node.shape)));
    }
  }

  const std::string& name(NodeId id) { return names_[id] = prefix_ + std::to_string(defined_++); }

  void define(NodeId id, const std::string& value) {
    line(format("{} = {}  # {}", name(id), value, type_text(graph_[id])));
  }

  std::string elements(const Node& node, std::string_view bytes) const {
    const std::size_t size = size_of(node.type);
    if (bytes.size() / size > max_elements_) {
      return "...";
    }

    std::string text;
    for (std::size_t at = 0; at < bytes.size(); at += size) {
      text += (at == 0 ? "" : ", ") + to_string(Scalar::load(node.type, &bytes[at]));
    }
    return text;
  }

  std::string call(const Node& node) const {
    const std::string operands = operands_text(node);
    const std::string shape = shape_text(node.shape);
    const std::string type = type_text(node.type, node.shape);
    const bool widens = node.is_anchor() && graph_[node.operands[0]].type != node.type;
    const char* const widening = widens ? "widening_" : "";
    return match(
        node.operation, [](const Input&) { return std::string(); },
        [&](const Constant& constant) {
          if (weights_ != nullptr) {
            weights_->push_back(constant.data);
            return format("stored({}, {})", type, weights_->size() - 1);
          }
          return format("constant({}, [{}])", type, elements(node, constant.data.bytes));
        },
        [&](const Fill& fill) { return format("fill({}, {})", type, fill.value); },
        [&](const Size& size) { return format("size({}, {})", type, size.value); },
        [&](const Iota& iota) { return format("iota({}, {})", type, iota.axis); },
        [&](const Pointwise& pointwise) {
          return converts(pointwise.op)
                     ? format("{}({}, {})", pointwise.rounds ? info(pointwise.op).name : "retype",
                              operands, node.type)
                     : format("{}({})", pointwise_name(pointwise.op), operands);
        },
        [&](const Reshape&) { return format("reshape({}, {})", operands, shape); },
        [&](const Transpose& transpose) {
          return format("transpose({}, [{}])", operands, join(transpose.permutation));
        },
        [&](const Broadcast&) { return format("broadcast_to({}, {})", operands, shape); },
        [&](const Slice& slice) {
          return format("window({}, {}, [{}], {})", operands, shape_text(slice.starts),
                        join(slice.steps), shape);
        },
        [&](const Concat& concat) {
          return format("concatenate([{}], {})", operands, concat.axis);
        },
        [&](const Gather& gather) { return format("take({}, {})", operands, gather.axis); },
        [&](const GatherElements& gather) {
          return format("take_along_axis({}, {})", operands, gather.axis);
        },
        [&](const Reduce& reduce) {
          return format("{}({}, [{}], keep_dims)", reduction_name(reduce.op), operands,
                        join(reduce.axes));
        },
        [&](const Scan& scan) {
          return scan.is_logarithmic
                     ? format("logcumsumexp({}, {})", operands, scan.axis)
                     : format("cum{}({}, {})", reduction_name(scan.op), operands, scan.axis);
        },
        [&](const Sort& sort) {
          return format("argsort({}, {}, {}, {})", operands, sort.axis,
                        sort.descending ? "descending" : "false", node.shape[sort.axis]);
        },
        [&](const Suppress& suppress) {
          return format("suppress({}, {})", operands, suppress.limit);
        },
        [&](const Scatter& scatter) {
          return scatter.op ? format("scatter({}, {}, {})", operands, scatter.axis,
                                     reduction_name(*scatter.op))
                            : format("scatter({}, {})", operands, scatter.axis);
        },
        [&](const Custom&) { return custom_call(node, ""); },
        [&](const Result& result) { return format("result({}, {})", operands, result.index); },
        [&](const NewSeed& seed) {
          return seed.origin ? format("new_seed({})", *seed.origin) : "new_seed()";
        },
        [&](const ReadSizes&) { return format("read({})", operands); },
        [&](const Call&) { return format("call([{}])", operands); },
        [&](const If& branch) { return format("if({}, [{}])", branch.condition, operands); },
        [&](const Loop& loop) { return loop_call(loop, node.operands); },
        [&](const Convolution& window) {
          return format("{}convolution({}, [{}], [{}], {}, {}, {}{})", widening, operands,
                        join(window.strides), join(window.dilations), shape_text(window.before),
                        shape_text({node.shape.begin() + 1, node.shape.end() - 1}), window.groups,
                        window.transposed ? ", transposed" : "");
        },
        [&](const Window& window) {
          return format("sliding_window({}, {}, {}, [{}], [{}], {}, {}, {}{}{})",
                        names_[node.operands[0]], reduction_name(window.combine),
                        shape_text(window.kernel), join(window.strides), join(window.dilations),
                        shape_text(window.before),
                        shape_text({node.shape.begin() + 1, node.shape.end() - 1}), node.type,
                        node.operands.size() > 1 ? ", " + names_[node.operands[1]] : "",
                        window.transposed ? ", transposed" : "");
        },
        [&](const Attention& attention) {
          const AttentionLayout& layout = attention.operation->layout;
          return format("attention{}({}, {})", layout.softmax ? "" : "_gradient", operands,
                        shape_text(layout.scores()));
        },
        [&](const Dequantize& packing) {
          const auto level = [](float x) { return to_string(Scalar::from_double(f32, x)); };
          return format(
              "dequantize([{}], {}, {}, {}{})", operands, packing.bits, packing.block,
              node.shape[1],
              packing.levels.empty() ? "" : ", [" + join(packing.levels, ", ", level) + "]");
        },
        [&](const Matmul& matmul) {
          return format("{}matmul({}{}{}{})", widening, operands,
                        matmul.a_transposed ? ", a_transposed" : "",
                        matmul.b_transposed ? ", b_transposed" : "",
                        matmul.allows_int8 ? ", allows_int8" : "");
        });
  }

  const Graph& graph_;
  std::int64_t max_elements_;
  std::vector<SharedBytes>* weights_;
  /// Of a region: without the first, whose symbols are the `given_`.
  std::span<const InputPort> inputs_;
  std::vector<sym::Expr> given_;
  std::map<NodeId, std::vector<sym::Requirement>> requirements_ = requirements_by_node(graph_);

  std::vector<std::string> names_;
  /// The names of the results of control flow.
  std::map<NodeId, std::vector<std::string>> results_;
  /// By the text of an operation.
  std::map<std::string_view, std::string> labels_;
  std::string prefix_ = "$";
  int defined_ = 0;
  std::string indent_;
  std::string text_;
};

}  // namespace

std::string to_text(const Graph& graph, std::int64_t max_elements) {
  return first_line() + Printer(graph, max_elements, nullptr).print();
}

std::string to_text(const Graph& graph, std::vector<SharedBytes>& weights) {
  return first_line() + Printer(graph, INT64_MAX, &weights).print();
}

std::vector<Line> lines_of(const Graph& graph, std::int64_t max_elements) {
  return Printer(graph, max_elements, nullptr).lines();
}

}  // namespace braze::graph
