#include "onnx/flow.h"

#include <algorithm>
#include <deque>
#include <functional>
#include <set>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "base/error.h"
#include "onnx/context.h"
#include "onnx/custom.h"
#include "onnx/expansion.h"
#include "onnx/known_values.h"
#include "onnx/operators.h"

namespace braze::onnx {
namespace {

/// What a tensor's values follow from, from least to most. Any stage can work out the first two for
/// itself, so each repeats the nodes that it needs of those, and keeps their sizes symbolic.
enum class Source : std::uint8_t { sizes, host_values, data };

/// Whether the operator is one that exporters do arithmetic on sizes with. Any other takes a small
/// input for data, or else a model with few tokens would be planned anew for each sentence.
bool is_size_arithmetic(const NodeProto& node) {
  static const std::set<std::string_view> names = {
      "Abs",      "Add",       "And",       "Concat",      "Div",
      "Equal",    "Flatten",   "Gather",    "Greater",     "GreaterOrEqual",
      "Identity", "If",        "Less",      "LessOrEqual", "Max",
      "Min",      "Mod",       "Mul",       "Neg",         "Not",
      "Or",       "Reshape",   "Slice",     "Split",       "Squeeze",
      "Sub",      "Transpose", "Unsqueeze", "Where"};
  if (const auto to = node.attributes.find("to");
      node.op == "Cast" && to != node.attributes.end()) {
    const auto is_whole = [](std::int64_t code) {
      return !is_float(find_element_type(code).value_or(f32));
    };
    return std::ranges::all_of(to->second.integers, is_whole);
  }
  return names.contains(node.op);
}

bool is_small(const ValueInfo& input) {
  std::int64_t count = 1;
  const auto stays_small = [&](const Dimension& dimension) {
    return dimension.size.value_or(INT64_MAX) <= max_known_elements &&
           (count *= *dimension.size) <= max_known_elements;
  };
  return input.shape && std::ranges::all_of(*input.shape, stays_small);
}

const GraphProto& body_of(const NodeProto& node, std::string_view name) {
  const auto found = node.attributes.find(name);
  if (found == node.attributes.end() || !found->second.graph) {
    fail_argument("it needs a graph as its attribute '{}'", name);
  }
  return *found->second.graph;
}

/// Its inputs, and what its graphs take from around them.
Names reads_of(const NodeProto& node) {
  Names names = node.inputs;
  for (const auto& [key, attribute] : node.attributes) {
    if (!attribute.graph) {
      continue;
    }
    std::unordered_set<std::string> own;
    for (const TensorProto& tensor : attribute.graph->initializers) {
      own.insert(tensor.name);
    }
    for (const ValueInfo& input : attribute.graph->inputs) {
      own.insert(input.name);
    }
    for (const NodeProto& inner : attribute.graph->nodes) {
      names = joined(std::move(names), reads_of(inner));
      own.insert(inner.outputs.begin(), inner.outputs.end());
    }
    for (const ValueInfo& output : attribute.graph->outputs) {
      names.push_back(output.name);
    }
    std::erase_if(names, [&](const std::string& name) { return own.contains(name); });
  }
  std::erase(names, "");
  return names;
}

NodeProto identity(const std::string& from, std::string to) {
  return {
      .name = from, .op = "Identity", .version = 1, .inputs = {from}, .outputs = {std::move(to)}};
}

/// Copies a model's results, under the names of its outputs.
Stage delivery_of(const GraphProto& graph, const Slots& results) {
  Stage stage = {.inputs = results, .holds_sizes = std::vector<bool>(results.size(), false)};
  for (const ValueInfo& output : graph.outputs) {
    const std::string result = output.name + "\tresult";
    stage.graph.inputs.push_back({result});
    stage.graph.nodes.push_back(identity(result, output.name));
    stage.graph.outputs.push_back({output.name});
  }
  return stage;
}

class Splitter {
 public:
  explicit Splitter(const graph::Settings& settings) : settings_(settings) {}

  std::optional<Flow> run(const GraphProto& graph) && {
    for (const ValueInfo& input : graph.inputs) {
      if (is_small(input)) {
        small_inputs_.insert(input.name);
        const bool is_whole = !is_float(find_element_type(input.type).value_or(f32));
        sources_[input.name] = is_whole ? Source::host_values : Source::data;
      }
    }
    flow_.main = block(graph, 0, 0);
    if (is_straight_) {
      return std::nullopt;
    }

    for (std::size_t index = 0; index < flow_.stages.size(); ++index) {
      Stage& stage = flow_.stages[index];
      for (const std::string& name : products_[index]) {
        if (slots_.contains(name)) {
          stage.graph.outputs.push_back({name});
          stage.outputs.push_back(slot(name));
        }
      }
    }
    flow_.slot_count = slots_.size();
    return std::move(flow_);
  }

 private:
  /// A block in the making, and the nodes of its next stage.
  struct Open {
    Block block;
    std::vector<std::size_t> pending;
    std::unordered_set<std::string> pending_names;
    /// All that its earlier stages and its steps give.
    std::unordered_set<std::string> own_names;

    bool gives(const std::string& name) const {
      return pending_names.contains(name) || own_names.contains(name);
    }
  };

  /// Null for a custom operation.
  const Operator* operator_of(const NodeProto& node) const {
    return overloads_of(node.op, settings_).empty() ? find_operator(node.op) : nullptr;
  }

  Expander expander_of(const NodeProto& node) const {
    const Operator* op = operator_of(node);
    const Expander* expander = op != nullptr ? std::get_if<Expander>(&op->rule) : nullptr;
    return expander != nullptr ? *expander : nullptr;
  }

  /// The inputs whose values its operator reads while importing.
  Names size_inputs_of(const NodeProto& node) const {
    Names names;
    if (const Operator* op = operator_of(node)) {
      for (const std::size_t index : op->size_inputs) {
        if (index < node.inputs.size() && !node.inputs[index].empty()) {
          names.push_back(node.inputs[index]);
        }
      }
    }
    return names;
  }

  /// The graph's first inputs and outputs are left to the caller, who may ask for more at the end.
  Block block(const GraphProto& graph, std::size_t first_input, std::size_t first_output,
              const std::function<void(Open&)>& before_closing = nullptr) {
    Open open;
    for (const TensorProto& tensor : graph.initializers) {
      weights_[tensor.name] = &tensor;
      sources_[tensor.name] = Source::sizes;
    }
    for (std::size_t i = first_input; i < graph.inputs.size(); ++i) {
      open.block.arguments.push_back(slot(graph.inputs[i].name));
    }
    for (const NodeProto& node : graph.nodes) {
      add(open, node);
    }

    std::unordered_set<std::string> given;
    for (std::size_t i = first_output; i < graph.outputs.size(); ++i) {
      const std::string& name = graph.outputs[i].name;
      const bool is_own = open.gives(name) && given.insert(name).second;
      open.block.results.push_back(slot(is_own ? name : copy_of(open, name)));
    }
    if (before_closing) {
      before_closing(open);
    }
    // A straight line is imported whole, so its one stage would only be a copy of it.
    if (!is_straight_) {
      close_stage(open);
    }
    return std::move(open.block);
  }

  void add(Open& open, const NodeProto& node) {
    if (const Expander expand = expander_of(node)) {
      is_straight_ = false;
      Expansion expansion(node, name_count_);
      with_context(context_of(node), [&] { expand(expansion); });
      for (NodeProto& part : expansion.parts()) {
        add(open, made_.emplace_back(std::move(part)));
      }
    } else if (node.op == "Loop" || node.op == scan_steps) {
      add_step(open, node, [&] { return node.op == "Loop" ? loop(open, node) : scan(open, node); });
    } else if (node.op == "If" && !is_plain(node)) {
      add_step(open, node, [&] { return branch(open, node); });
    } else {
      for (const std::string& name : size_inputs_of(node)) {
        read_on_host(open, name);
      }
      add_plain(open, node);
    }
  }

  void add_plain(Open& open, const NodeProto& node) {
    const bool is_data = classify(node) == Source::data;
    if (is_data) {
      open.pending.push_back(nodes_.size());
    }
    for (const std::string& name : node.outputs) {
      if (is_data) {
        open.pending_names.insert(name);
      } else {
        recipes_[name] = nodes_.size();
      }
    }
    nodes_.push_back(&node);
  }

  void read_on_host(Open& open, const std::string& name) {
    if (source_of(name) == Source::data) {
      if (open.pending_names.contains(name)) {
        close_stage(open);
      }
      is_straight_ &= small_inputs_.contains(name);
      sources_[name] = Source::host_values;
    }
  }

  Source source_of(const std::string& name) const {
    const auto found = sources_.find(name);
    return found != sources_.end() ? found->second : Source::data;
  }

  /// Records and returns the source of its outputs. Those of its graphs must be known.
  Source classify(const NodeProto& node) {
    Source source = Source::sizes;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      if (!node.inputs[i].empty() && passes_values(node.op, i)) {
        source = std::max(source, source_of(node.inputs[i]));
      }
    }
    for (const auto& [name, attribute] : node.attributes) {
      if (attribute.graph) {
        for (const ValueInfo& output : attribute.graph->outputs) {
          source = std::max(source, source_of(output.name));
        }
      }
    }
    if ((source == Source::host_values && !is_size_arithmetic(node)) || node.op == count_of_mask ||
        operator_of(node) == nullptr) {
      source = Source::data;
    }

    for (const std::string& name : node.outputs) {
      if (source == Source::data) {
        sources_.erase(name);
      } else {
        sources_[name] = source;
      }
    }
    return source;
  }

  /// Whether it fits into a stage with no cut before it or inside it.
  bool is_plain(const NodeProto& node) {
    const auto is_data = [&](const std::string& name) { return source_of(name) == Source::data; };
    if (expander_of(node) != nullptr || node.op == "Loop" ||
        std::ranges::any_of(size_inputs_of(node), is_data)) {
      return false;
    }
    for (const auto& [name, attribute] : node.attributes) {
      if (!attribute.graph) {
        continue;
      }
      for (const TensorProto& tensor : attribute.graph->initializers) {
        sources_[tensor.name] = Source::sizes;
      }
      for (const NodeProto& inner : attribute.graph->nodes) {
        if (!is_plain(inner)) {
          return false;
        }
        classify(inner);
      }
    }
    return true;
  }

  Slot slot(const std::string& name) {
    return slots_.try_emplace(name, static_cast<Slot>(slots_.size())).first->second;
  }

  /// The name of a copy that the next stage makes.
  std::string copy_of(Open& open, const std::string& name) {
    const NodeProto& copy = made_.emplace_back(identity(name, format("copy\t{}", ++name_count_)));
    open.pending.push_back(nodes_.size());
    open.pending_names.insert(copy.outputs[0]);
    nodes_.push_back(&copy);
    return copy.outputs[0];
  }

  /// Where the tensor is once the next stage has run.
  Slot computed(Open& open, const std::string& name) {
    if (name.empty()) {
      fail_argument("an input is missing");
    }
    return slot(recipes_.contains(name) || weights_.contains(name) ? copy_of(open, name) : name);
  }

  void close_stage(Open& open) {
    if (open.pending.empty()) {
      return;
    }

    Stage stage;
    std::set<std::size_t> members(open.pending.begin(), open.pending.end());
    std::unordered_set<std::string> seen = open.pending_names;
    for (std::vector<std::size_t>& unread = open.pending; !unread.empty();) {
      const Names names = reads_of(*nodes_[unread.back()]);
      unread.pop_back();
      for (const std::string& name : names) {
        if (!seen.insert(name).second) {
          continue;
        }
        if (const auto weight = weights_.find(name); weight != weights_.end()) {
          stage.graph.initializers.push_back(*weight->second);
        } else if (const auto recipe = recipes_.find(name); recipe == recipes_.end()) {
          stage.graph.inputs.push_back({name});
          stage.inputs.push_back(slot(name));
          stage.holds_sizes.push_back(source_of(name) == Source::host_values);
        } else if (members.insert(recipe->second).second) {
          unread.push_back(recipe->second);
        }
      }
    }

    Names& products = products_.emplace_back();
    for (const std::size_t member : members) {
      const NodeProto& node = stage.graph.nodes.emplace_back(*nodes_[member]);
      std::ranges::copy_if(node.outputs, std::back_inserter(products), [&](const auto& name) {
        return !name.empty() && open.pending_names.contains(name);
      });
    }
    open.own_names.merge(std::exchange(open.pending_names, {}));
    open.block.steps.push_back({"", flow_.stages.size()});
    flow_.stages.push_back(std::move(stage));
  }

  template <typename Make>
  void add_step(Open& open, const NodeProto& node, Make make) {
    is_straight_ = false;
    auto action = with_context(context_of(node), make);
    for (const std::string& name : node.outputs) {
      action.outputs.push_back(slot(name));
      open.own_names.insert(name);
      sources_.erase(name);
    }
    open.block.steps.push_back({context_of(node), std::move(action)});
  }

  Branch branch(Open& open, const NodeProto& node) {
    const Slot condition = computed(open, node.inputs.empty() ? "" : node.inputs[0]);
    close_stage(open);
    const auto side = [&](std::string_view name) {
      const GraphProto& body = body_of(node, name);
      check_ports(body, 0, node.outputs.size());
      return block(body, 0, 0);
    };
    return {condition, side("then_branch"), side("else_branch")};
  }

  static void check_ports(const GraphProto& body, std::size_t inputs, std::size_t least_outputs) {
    if (body.inputs.size() != inputs || body.outputs.size() < least_outputs) {
      fail_argument("its graph has {} inputs and {} outputs, and needs {} and {}",
                    body.inputs.size(), body.outputs.size(), inputs, least_outputs);
    }
  }

  Loop loop(Open& open, const NodeProto& node) {
    Names inputs = node.inputs;
    inputs.resize(std::max<std::size_t>(inputs.size(), 2));
    const GraphProto& body = body_of(node, "body");
    check_ports(body, inputs.size(), 1 + std::max(inputs.size() - 2, node.outputs.size()));
    if (inputs[0].empty() && inputs[1].empty()) {
      fail_argument("it has neither a trip count nor a condition, and would never end");
    }

    Loop loop;
    loop.count = inputs[0].empty() ? std::nullopt : std::optional(computed(open, inputs[0]));
    loop.condition = inputs[1].empty() ? std::nullopt : std::optional(computed(open, inputs[1]));
    for (std::size_t i = 2; i < inputs.size(); ++i) {
      loop.carried.push_back(computed(open, inputs[i]));
    }
    close_stage(open);

    const ValueInfo& counter = body.inputs[0];
    const std::string& condition = body.inputs[1].name;
    sources_[counter.name] = sources_[condition] = Source::host_values;
    loop.body = block(body, 2, 1, [&](Open& inside) {
      if (loop.condition && original_of(body.outputs[0].name) != condition) {
        loop.next_condition = computed(inside, body.outputs[0].name);
      }
    });

    const auto if_used = [&](const std::string& name) {
      return slots_.contains(name) ? std::optional(slot(name)) : std::nullopt;
    };
    loop.counter = if_used(counter.name);
    loop.counter_rank = counter.shape && counter.shape->size() == 1 ? 1 : 0;
    loop.last_condition = if_used(condition);
    loop.collected.assign(body.outputs.begin() + 1 + std::ssize(loop.carried), body.outputs.end());
    return loop;
  }

  Loop scan(Open& open, const NodeProto& node) {
    const std::size_t carried =
        node.inputs.size() - node.attributes.at("num_scan_inputs").integers[0];
    const GraphProto& body = body_of(node, "body");
    check_ports(body, node.inputs.size(), std::max(carried, node.outputs.size()));

    Loop loop;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      (i < carried ? loop.carried : loop.scanned).push_back(computed(open, node.inputs[i]));
    }
    close_stage(open);
    loop.body = block(body, 0, 0);
    loop.collected.assign(body.outputs.begin() + std::ssize(loop.carried), body.outputs.end());
    return loop;
  }

  std::string original_of(std::string name) const {
    for (auto recipe = recipes_.find(name); recipe != recipes_.end();
         recipe = recipes_.find(name)) {
      const NodeProto& node = *nodes_[recipe->second];
      if (node.op != "Identity" || node.inputs.size() != 1 || node.inputs[0].empty()) {
        break;
      }
      name = node.inputs[0];
    }
    return name;
  }

  const graph::Settings& settings_;
  Flow flow_;
  bool is_straight_ = true;
  /// For each stage: what it could give.
  std::vector<Names> products_;

  /// Every plain node so far, in order.
  std::vector<const NodeProto*> nodes_;
  std::deque<NodeProto> made_;
  std::size_t name_count_ = 0;

  /// Most tensors are data, and need not be in it.
  std::unordered_map<std::string, Source> sources_;
  std::unordered_set<std::string> small_inputs_;
  /// A tensor is a weight, or has a node that any stage may repeat, or else passes through a slot.
  std::unordered_map<std::string, const TensorProto*> weights_;
  std::unordered_map<std::string, std::size_t> recipes_;
  std::unordered_map<std::string, Slot> slots_;
};

}  // namespace

std::optional<Flow> split_into_stages(const GraphProto& graph, const graph::Settings& settings) {
  std::optional<Flow> flow = Splitter(settings).run(with_unique_names(graph));
  if (flow) {
    flow->stages.push_back(delivery_of(graph, flow->main.results));
  }
  return flow;
}

}  // namespace braze::onnx
